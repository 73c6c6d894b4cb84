PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test setup docs peers pins

demo: $(READY)
	$(BIN)/python tools/train.py -c configs/demo/metapath2vec.yaml

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n 2 --dist loadfile

setup: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-deps -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	$(BIN)/pgl-hin install-pgl
	touch $@

docs: $(READY)
	$(BIN)/python docs/make_reference.py > docs/config.md

# The benchmarks' peers get an environment of their own. DGL's requirements are out of date.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --editable ".[text]" -r benchmarks/requirements.txt
	.venv-peers/bin/python -m pip install --quiet --no-deps dgl==1.1.3

# Needs uv.
pins:
	uv pip compile --quiet --universal --python-version 3.10 --extra text --extra index --extra cuda --extra dev \
		--no-header --no-annotate --output-file requirements.txt pyproject.toml
