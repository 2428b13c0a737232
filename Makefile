# make                                   the default experiment, on generated scenes
# make EXPERIMENT=flickr8k [DATA=folder] [ENTITIES=annotations.zip]
#                                        another one, perhaps on a local copy of its data
# make test | lint | tables | reproduce | bench [PEER=checkout] [DEVICE=cuda]

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
PYTHON ?= python3
FLAVOUR ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),cuda,cpu)
EXPERIMENT ?= scenes
DEVICE ?= cpu

BIN := .venv/bin
INSTALLED := .venv/.installed
CODE := src tests benchmarks examples scripts workflow
# Experiments with scores on disk, and with scores in git.
SCORED = $(filter scenes $(basename $(notdir $(wildcard workflow/experiments/*.yaml))), \
	$(patsubst results/%/scores,%,$(wildcard results/*/scores)))
COMMITTED = $(filter-out scenes,$(SCORED))

export DATA ENTITIES PEER
overlay = $(if $(filter scenes,$(1)),,--configfile workflow/experiments/$(1).yaml)
# DATA is the data set's folder, or the folder above it. It reaches Snakemake as JSON, whatever it holds.
local_copy = $(if $(DATA),--config "dataset=$$($(BIN)/python -c 'import json, os; \
	data = os.environ["DATA"]; own = os.path.join(data, "$(1)"); \
	print(json.dumps({"folder": own if os.path.isdir(own) else data}))')")
entities = $(if $(ENTITIES),$(if $(DATA),,--config) "entities=$$ENTITIES")

.PHONY: all install test lint tables reproduce bench

all: $(INSTALLED)
	@$(BIN)/attncap run $(EXPERIMENT) $(call local_copy,$(EXPERIMENT)) $(entities)

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

tables: $(INSTALLED)
	$(foreach name,$(SCORED),$(BIN)/snakemake --cores all --forceall --quiet \
		--config tables_only=true $(call overlay,$(name)) && ) true
	$(BIN)/python scripts/update_docs.py

reproduce: $(INSTALLED)
	$(foreach name,$(COMMITTED),$(MAKE) EXPERIMENT=$(name) && ) true

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py --device $(DEVICE) $(if $(PEER),--peer "$$PEER") \
		--output results/benchmarks$(if $(filter cuda,$(DEVICE)),.cuda).json

# `make CONDA=` takes the venv route even where a conda tool is present.
$(BIN)/python:
ifeq ($(CONDA),)
	$(PYTHON) -m venv .venv
else
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.venv" --file envs/$(FLAVOUR).yaml
endif

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[cluster,dev]"
	touch $@
