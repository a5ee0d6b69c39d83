PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt

# PyPI's PyTorch for Linux brings gigabytes of CUDA. Where pip is set up with a folder of wheels,
# take the CPU build from there, and otherwise from PyTorch's makers.
WHEELS = $(or $(PIP_FIND_LINKS),$(shell .tools/bin/pip config get global.find-links 2>/dev/null))
CPU_TORCH = $(if $(WHEELS),--find-links $(WHEELS),--torch-backend cpu)

.PHONY: install neural demo test test-all lint docs site benchmark-tools pins

install: .venv/installed

neural: .venv/installed-neural

# If the code has changed since an earlier demo, this is another system, and needs a reason to look.
demo: .venv/installed data/adult.csv.gz
	$(BIN)/testonce experiment=adult stop_after=test \
		$(if $(wildcard outputs/mlflow.db),test.reopen="the demo was run again")

SELECT = not slow

# The tests run side by side, so each keeps to one core unless it asks for more.
test: .venv/installed-test
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 \
		$(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder \
		-m "$(SELECT)" $(ARGS)

test-all: SELECT =
test-all: test

lint: .venv/installed-test .venv/installed-servers .venv/installed-neural .venv/installed-site \
		.venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-site
	$(BIN)/python -m tools.commands_reference > docs/reference/commands.md
	$(BIN)/python -m tools.python_reference > docs/reference/python.md
	$(BIN)/python -m tools.config_reference > docs/reference/config.md
	$(BIN)/python -m tools.metrics_reference > docs/reference/metrics.md
	$(BIN)/python -m tools.json_schema > pipeline/testonce/config/schema.json
	$(BIN)/python -m tools.keyword_types

site: .venv/installed-site
	$(BIN)/mkdocs build --strict

benchmark-tools: .venv/installed-benchmark

pins: $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group test --group lint \
		--group servers --group models --group benchmark --group site --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv==0.13.15

.venv/installed: pyproject.toml constraints.txt | $(UV)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

.venv/installed-neural: .venv/installed
	$(INSTALL) $(CPU_TORCH) -e '.[neural]'
	touch $@

.venv/installed-models: .venv/installed-neural

.venv/installed-%: .venv/installed
	$(INSTALL) --group $*
	touch $@

data/adult.csv.gz: | $(UV)
	.tools/bin/python data/fetch_adult.py
