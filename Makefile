PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt

.PHONY: install demo test lint docs benchmark-tools pins

install: .venv/installed

# If the code has changed since an earlier demo, this is another system, and needs a reason to look.
demo: .venv/installed data/adult.csv.gz
	$(BIN)/testonce experiment=adult stop_after=test \
		$(if $(wildcard outputs/mlflow.db),test.reopen="the demo was run again")

test: .venv/installed-test
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist loadfile $(ARGS)

lint: .venv/installed-test .venv/installed-servers .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m testonce.config.reference > docs/config.md
	$(BIN)/python -m testonce.metrics.reference > docs/metrics.md

benchmark-tools: .venv/installed-benchmark

pins: $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group test --group lint \
		--group servers --group benchmark --universal --python-version 3.11 --no-header --no-annotate \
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
