PYTHON ?= python3
CFX_DATA ?= ../shared/data
export CFX_DATA
# Compiling all of torch at install takes minutes, so modules are compiled as they are first used.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
# Keeps `make test` from reinstalling until the dependencies change.
DEV := .venv/installed
DEMO := .venv-demo/installed
KSERVE := .venv-kserve/installed
PEERS := .venv-peers/installed
SITE_PACKAGES := "import site; print(site.getsitepackages()[0])"

.PHONY: demo test lint acceptance bench bench-peers gpu-check artifacts results-clarity results-countex

demo: $(DEMO)
	.venv-demo/bin/cfx demo

test: $(DEV)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -p no:benchmark \
		--ignore tests/acceptance --ignore tests/benchmarks

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

acceptance: $(DEV) $(KSERVE) runs/mnist/run.json
	$(BIN)/pytest tests/acceptance -rP

bench: $(DEV) runs/mnist/run.json
	$(BIN)/pytest tests/benchmarks --benchmark-columns=median,iqr,rounds

# MODELS has leaves/model.toml and tiles/model.toml, which describe fine-tuned ResNets.
bench-peers: $(PEERS) runs/mnist/run.json
	$(if $(MODELS),,$(error give the models' folder, as in make bench-peers MODELS=path))
	$(BIN)/cfx-export runs/mnist runs/mnist-bundle
	for name in leaves tiles; do $(BIN)/cfx build $(CFX_DATA)/$$name \
		--classifier $(MODELS)/$$name/model.toml --out runs/$$name-patch || exit; done
	.venv-peers/bin/python -m reproduce.peers.counterfactuals digits \
		$(CFX_DATA)/mnist runs/mnist runs/mnist-bundle
	.venv-peers/bin/python -m reproduce.peers.counterfactuals leaves \
		$(CFX_DATA)/leaves $(MODELS)/leaves/model.toml runs/leaves-patch
	.venv-peers/bin/python -m reproduce.peers.maps \
		$(CFX_DATA) $(MODELS)/tiles/model.toml runs/tiles-patch

# It installs nothing, so that it works where there is no network. PARTS chooses what runs.
gpu-check:
	PYTHONPATH=runtime:training:export:$$PYTHONPATH \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu.check

results-clarity: $(DEV)
	$(BIN)/python -m reproduce.clarity $(CFX_DATA)/mnist $(if $(FACES),--faces $(FACES))

results-countex: $(DEV)
	$(BIN)/python -m reproduce.countex $(addprefix $(CFX_DATA)/,animals birds imagenet) \
		$(addprefix --features ,$(wildcard $(CFX_DATA)/features))
	$(BIN)/python -m reproduce.grounding $(addprefix $(CFX_DATA)/,animals birds mnist) \
		$(addprefix --features ,$(wildcard $(CFX_DATA)/features))
	$(BIN)/python -m reproduce.clips $(CFX_DATA)/birds

artifacts: $(DEV) runs/mnist/run.json
	$(BIN)/cfx-export runs/mnist artifacts/mnist

runs/mnist/run.json: | $(DEV)
	$(BIN)/cfx-train clarity $(CFX_DATA)/mnist --out runs/mnist

$(DEMO): pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable '.[cpu]'
	touch $@

# Its bounds on protobuf and psutil are below ours.
$(KSERVE):
	$(PYTHON) -m venv .venv-kserve
	.venv-kserve/bin/pip install --quiet --no-compile 'kserve>=0.21'
	touch $@

# It also sees the packages of .venv, so that cfx and its peers run in one process, on one PyTorch.
$(PEERS): reproduce/peers/requirements.txt $(DEV)
	$(PYTHON) -m venv --clear .venv-peers
	echo "import site; site.addsitedir('$$($(BIN)/python -c $(SITE_PACKAGES))')" \
		> "$$(.venv-peers/bin/python -c $(SITE_PACKAGES))/dev.pth"
	.venv-peers/bin/pip install --quiet --no-compile --requirement $<
	.venv-peers/bin/pip install --quiet --no-compile --no-deps omnixai==1.3.1
	touch $@

$(DEV): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
