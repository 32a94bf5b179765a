PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo ui docs test test-slow test-wheel test-dbt test-cluster check bench cassettes pins

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/meta-ads demo

ui: $(INSTALLED)
	$(BIN)/meta-ads demo --ui

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --dist worksteal -m 'not slow'

# The daemon, the browser (which needs Chromium) and the other long tests.
test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --dist worksteal -m slow

# Installs a built wheel outside the checkout, and follows the docs with it.
test-wheel: $(INSTALLED)
	$(BIN)/pytest meta_ads_dagster_tests/installed.py

# Builds examples/dbt, with dbt in an environment of its own.
test-dbt: $(INSTALLED)
	$(BIN)/pytest meta_ads_dagster_tests/dbt_example.py

# Needs PostgreSQL's and Redis's programs. It starts and stops its own servers, on loopback.
test-cluster: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode \
		--constraint constraints.txt --editable '.[cluster,cluster-test]'
	$(BIN)/pytest meta_ads_dagster_tests/cluster

check: $(INSTALLED)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the files under docs/ that follow from the code.
docs: $(INSTALLED)
	$(BIN)/python -m scripts.table_reference > docs/tables.md
	$(BIN)/python -m scripts.command_reference > docs/commands.md
	$(BIN)/python -m scripts.settings_reference > docs/configuration.md
	$(BIN)/python -m scripts.python_reference > docs/python.md
	$(BIN)/python -m scripts.settings_schema > docs/meta_ads.schema.json

bench: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode \
		--constraint constraints.txt --editable '.[cluster-test]'
	$(BIN)/python -m benchmarks

# Records the cassettes again, from the account that the META_ADS_* variables name.
cassettes: $(INSTALLED)
	$(BIN)/python -m meta_ads_dagster_tests.graph.record

# Moves constraints.txt to the newest versions that pyproject.toml allows.
pins: $(INSTALLED)
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --upgrade \
		--python-version 3.11 --no-annotate --no-header --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode \
		--constraint constraints.txt --editable '.[dev]'
	touch $@
