# make                                   the default experiment, on generated scenes
# make EXPERIMENT=flickr8k [DATA=folder] [ENTITIES=annotations.zip]
#                                        another one, perhaps on a local copy of its data
# make install [FLAVOUR=cuda]             only the environment; cuda on a login node with no GPU
# make test | lint | tables | reproduce | bench [PEER=checkout] [DEVICE=cuda]

CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
PYTHON ?= python3
EXPERIMENT ?= scenes
DEVICE ?= cpu

BIN := .venv/bin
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

all: install
	@$(BIN)/attncap run $(EXPERIMENT) $(call local_copy,$(EXPERIMENT)) $(entities)

# `make CONDA=` takes the venv route even where a conda tool is present.
install:
	@CONDA="$(CONDA)" PYTHON="$(PYTHON)" FLAVOUR="$(FLAVOUR)" sh scripts/install.sh

# The tests start hundreds of jobs. Where bytecode is not kept, each would compile the package.
test: install
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		--no-loadscope-reorder

lint: install
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

tables: install
	$(foreach name,$(SCORED),$(BIN)/snakemake --cores all --forceall --quiet \
		--config tables_only=true $(call overlay,$(name)) && ) true
	$(BIN)/python scripts/update_docs.py

# Scenes are generated, so DATA and ENTITIES are not theirs.
reproduce: install
	$(foreach name,$(COMMITTED),$(MAKE) EXPERIMENT=$(name) \
		$(if $(filter scenes%,$(name)),DATA= ENTITIES=) && ) true

bench: install
	$(BIN)/python benchmarks/run.py --device $(DEVICE) $(if $(PEER),--peer "$$PEER") \
		--output results/benchmarks$(if $(filter cuda,$(DEVICE)),.cuda).json
