CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
PYTHON ?= python3
FLAVOUR ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),cuda,cpu)
INSTALLED := .venv/.installed

export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: all install test lint

install: $(INSTALLED)

# `make CONDA=` takes the venv route even where a conda tool is present.
.venv/bin/python:
ifeq ($(CONDA),)
	$(PYTHON) -m venv .venv
else
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.venv" --file envs/$(FLAVOUR).yaml
endif

$(INSTALLED): pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet --editable ".[cluster,dev]"
	touch $@
