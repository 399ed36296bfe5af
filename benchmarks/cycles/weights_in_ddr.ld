/* Puts the model's constants in the M55 board's DDR, as its flash has only 512 KiB. */
MEMORY { ddr : ORIGIN = 0x60000000, LENGTH = 16M }
PHDRS { weights PT_LOAD; }
SECTIONS { .weights : { model.o(.rodata*) } >ddr :weights }
