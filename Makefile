PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: setup java demo test integration lint dist bench clean

setup: $(VENV)/ready

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

java:
	@command -v "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" >/dev/null || \
		{ echo "Spark needs Java 17 or later. Install it, and put it on PATH or set JAVA_HOME."; exit 1; }

demo: java setup
	$(BIN)/python jobs/demo_data.py demo/predictions
	$(BIN)/sparkcm evaluate conf/demo.toml

test: java setup
	$(BIN)/pytest

# Connectors lag behind Spark, so each older Spark has an environment of its own.
$(VENV)-spark%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[test]' 'pyspark==$*.*' setuptools
	touch $@

integration: java setup dist $(VENV)-spark3.5/ready $(VENV)-spark4.1/ready
	bash tests/integration/run.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# sparkcm with its pure-Python dependencies. The cluster supplies pyspark, pyarrow, NumPy, pandas and SciPy.
dist: setup
	rm -rf build/zip dist/sparkcm.zip && mkdir -p dist
	$(BIN)/python -m pip install --quiet --no-compile --target build/zip cattrs click jinja2 rich sqlglot
	cp -r sparkcm build/zip/
	find build/zip \( -name __pycache__ -o -name '*.so' -o -path build/zip/bin \) -prune -exec rm -rf {} +
	cd build/zip && $(abspath $(BIN))/python -m zipfile -c ../../dist/sparkcm.zip *

bench: java setup
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf build dist demo
