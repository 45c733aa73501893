PYTHON ?= python3
CFX_DATA ?= ../shared/data
export CFX_DATA

BIN := .venv/bin
# Keeps `make test` from reinstalling until the dependencies change.
DEV := .venv/installed
DEMO := .venv-demo/installed

.PHONY: demo test lint bench artifacts

demo: $(DEMO)
	.venv-demo/bin/cfx demo

test: $(DEV)
	$(BIN)/pytest --ignore tests/benchmarks

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(DEV) runs/mnist/run.json
	$(BIN)/pytest tests/benchmarks --benchmark-columns=median,iqr,rounds

artifacts: $(DEV) runs/mnist/run.json
	$(BIN)/cfx-export runs/mnist artifacts/mnist

runs/mnist/run.json: | $(DEV)
	$(BIN)/cfx-train clarity $(CFX_DATA)/mnist --out runs/mnist

$(DEMO): pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable '.[cpu]'
	touch $@

$(DEV): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
