# Each target sets up what it needs in $(VENV), and repeats only what is out of date.
PYTHON ?= python3
VENV ?= .venv
DATA ?= digits
ARGS ?=

RUN := $(VENV)/bin/python
INSTALL := $(RUN) -m pip install --quiet
COMPILED := $(shell find csrc timlpy -name '*.[ch]' -o -name '*.pyx' -o -name '*.px[di]')

.PHONY: demo test bench clean

# Train a small CNN, and compare its memory figures. DATA=fashion-mnist trains LeNet.
demo: $(VENV)/.extra-datasets
	$(RUN) examples/demo.py --data $(DATA)

# ARGS go to pytest.
test: $(VENV)/.extra-test
	$(RUN) -m pytest $(ARGS)

# Compare with the peers, and rewrite docs/performance.md. ARGS=--help lists the sections.
bench: $(VENV)/.extra-datasets $(VENV)/.peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(RUN) -m benchmarks $(ARGS)

clean:
	rm -rf build dist timlpy.egg-info .venv .bench_cache
	find timlpy -name '*.so' -delete

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# setup.py keeps its objects in build/, so a second extra compiles nothing again.
$(VENV)/.extra-%: pyproject.toml setup.py $(COMPILED) | $(VENV)/pyvenv.cfg
	@echo "Building timlpy. The first time takes a minute or two."
	$(INSTALL) --editable '.[$*]'
	touch $@

$(VENV)/.peers: benchmarks/requirements.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) --requirement $<
	touch $@
