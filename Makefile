VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := $(VENV)/$(SCRIPTS)
PIP_INSTALL := $(BIN)/python -m pip install --quiet
# Empty files that say what has been installed. Windows has no `touch`.
CORE := $(VENV)/.core
READY := $(VENV)/.ready
TOUCH = $(BIN)/python -c "open('$@', 'w').close()"

.PHONY: demo test setup docs peers pins

demo: $(CORE)
	$(BIN)/python tools/train.py -c configs/demo/metapath2vec.yaml
	@echo To open the explorer, run this and go to the address that it prints:
	@echo $(BIN)/pgl-hin serve -m output/demo

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n 2 --dist loadfile

setup: $(READY)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# The package without its extras, at the pinned versions. This needs no compiler.
$(CORE): requirements.txt pyproject.toml | $(VENV)/pyvenv.cfg
	$(PIP_INSTALL) --constraint requirements.txt --editable .
	$(TOUCH)

# Every pinned package, and PGL.
$(READY): requirements.txt pyproject.toml | $(VENV)/pyvenv.cfg
	$(PIP_INSTALL) --no-deps -r requirements.txt
	$(PIP_INSTALL) --no-deps --editable .
	$(BIN)/pgl-hin install-pgl
	$(TOUCH)

docs: $(READY)
	$(BIN)/python -X utf8 docs/make_reference.py > docs/config.md
	$(BIN)/python -X utf8 docs/make_python_reference.py > docs/python.md

# The benchmarks' peers get an environment of their own. DGL's requirements are out of date.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/$(SCRIPTS)/python -m pip install --quiet --editable ".[text]" -r benchmarks/requirements.txt
	.venv-peers/$(SCRIPTS)/python -m pip install --quiet --no-deps dgl==1.1.3

# Needs uv.
pins:
	uv pip compile --quiet --universal --python-version 3.10 --extra text --extra index --extra cuda --extra dev \
		--no-header --no-annotate --output-file requirements.txt pyproject.toml
