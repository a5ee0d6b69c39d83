PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt

.PHONY: install demo test lint benchmark-tools pins

install: .venv/installed

# The demo has a store of its own, made anew each time: a ledger would rightly refuse to test
# a changed model on the same rows again.
demo: .venv/installed data/adult.csv.gz
	rm -rf outputs/demo
	$(BIN)/testonce experiment=adult stop_after=test \
		tracking.uri=sqlite:///outputs/demo/mlflow.db out=outputs/demo/run

test: .venv/installed-test
	$(BIN)/python -m pytest -n auto --dist loadfile $(ARGS)

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark-tools: .venv/installed-benchmark

pins: $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group test --group lint \
		--group benchmark --universal --python-version 3.11 --no-header --no-annotate \
		-o constraints.txt

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv==0.13.15

.venv/installed: pyproject.toml constraints.txt | $(UV)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --group $*
	touch $@

data/adult.csv.gz: | $(UV)
	.tools/bin/python data/fetch_adult.py
