VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= python3
BUDGET ?= quick
EXTRAS := rl,atari,mujoco,verify,ray,docs,dev

# Benchmarks must solve what they measure, and tests leave your cache of shields alone.
export REPAIRRL_CACHE := off

.PHONY: demo test lint docs lowest corpus bench bench-drift reproduce-minepump reproduce-seaquest docker-test

demo: $(VENV)/.rl
	$(BIN)/repairrl run minepump $(ARGS)

test: $(VENV)/.all
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.all
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lowest:
	$(PYTHON) tools/check_lowest.py

corpus: $(VENV)/.all
	$(BIN)/python tools/corpus.py $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-drift: $(VENV)/.rl
	$(BIN)/python -m benchmarks drift $(ARGS)

reproduce-minepump: $(VENV)/.rl
	$(BIN)/repairrl reproduce minepump --budget $(BUDGET) $(ARGS)

reproduce-seaquest: $(VENV)/.all
	$(BIN)/repairrl reproduce seaquest --budget $(BUDGET) $(ARGS)

docker-test:
	docker/test.sh

# Each stamp records that the virtual environment holds one set of extras.
$(VENV)/.rl: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[rl]'
	$(BIN)/python -m compileall -q repairrl
	touch $@

$(VENV)/.all: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q repairrl
	touch $@ $(VENV)/.rl

$(VENV)/.bench: $(VENV)/.all
	$(BIN)/pip install --quiet omega
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
