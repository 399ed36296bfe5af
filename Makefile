# Each target sets up what it needs in $(VENV), and repeats only what is out of date.
PYTHON ?= python3
VENV ?= .venv
DATA ?= digits
ARGS ?=

RUN := $(VENV)/bin/python
# Python compiles the few modules that it imports, which is much quicker than letting pip compile them all.
INSTALL := $(RUN) -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
COMPILED := $(shell find csrc timlpy -name '*.[ch]' -o -name '*.pyx')

.PHONY: demo demo-device board-tools test bench clean

# Train a small CNN, and compare its memory figures. DATA=fashion-mnist trains LeNet.
demo: $(VENV)/.extra-datasets
	$(RUN) examples/demo.py --data $(DATA)

# Train a CNN, quantise it, write it as C, and run that on an emulated Cortex-M4.
demo-device: board-tools $(VENV)/.extra-datasets
	$(RUN) examples/device/predict_digits.py

# Names the packages that are missing, before the build takes its time.
board-tools:
	@$(PYTHON) examples/device/board.py

# Test on every core. ARGS go to pytest, as in ARGS="-n 0 -k lstm".
# A worker takes neighbouring tests, which share their references. Idle OpenMP threads must leave it the core.
test: $(VENV)/.extra-test
	OMP_WAIT_POLICY=passive $(RUN) -m pytest --numprocesses=auto --dist=worksteal $(ARGS)

# Compare with the peers, and rewrite the pages that show the figures. ARGS=--help lists the sections.
bench: $(VENV)/.extra-datasets $(VENV)/.peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(RUN) -m benchmarks $(ARGS)

clean:
	rm -rf build dist timlpy.egg-info .venv .bench_cache
	find timlpy \( -name '*.so' -o -name csrc.zip \) -delete

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.tools: pyproject.toml | $(VENV)/pyvenv.cfg
	@echo "Installing the build tools."
	@$(INSTALL) $(shell sed -n 's/^requires = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)
	@touch $@

# pip would hide the build's progress. It finds these objects in build/, and compiles nothing again.
$(VENV)/.built: setup.py $(COMPILED) $(VENV)/.tools
	$(RUN) setup.py build_ext --inplace
	@touch $@

$(VENV)/.extra-%: pyproject.toml | $(VENV)/.built
	$(INSTALL) --no-build-isolation --editable '.[$*]'
	@touch $@

$(VENV)/.peers: benchmarks/requirements.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) --requirement $<
	touch $@
