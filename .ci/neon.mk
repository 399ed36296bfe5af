# Builds build/neon/replay for 64-bit Arm. The layers are compiled too, for their warnings.
CC := aarch64-linux-gnu-gcc
CFLAGS := -Icsrc -Icsrc/simd -Icsrc/targets/desktop -std=c11 -O3 -ffp-contract=fast -fno-math-errno -fopenmp -Wall -Wextra -Werror \
	-DTIML_HAS_neon -DTIML_ISA=neon '-DTIML_SIMD_HEADER="neon.h"'
SOURCES := .ci/neon_replay.c $(wildcard csrc/*/*.c csrc/kernels/*/*.c csrc/targets/desktop/*.c)
OBJECTS := $(patsubst %.c,build/neon/%.o,$(SOURCES))

# The runtime's table always names the portable kernels. Here NEON's stand in, as nothing asks for them.
NO_GENERIC := -Wl,--defsym=timl_kernels_generic=timl_kernels_neon,--defsym=timl_fma_burst_generic=timl_fma_burst_neon

build/neon/replay: $(OBJECTS)
	$(CC) -fopenmp $^ $(NO_GENERIC) -lm -o $@

build/neon/%.o: %.c .ci/neon.mk
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -MMD -MP -c $< -o $@

-include $(OBJECTS:.o=.d)
