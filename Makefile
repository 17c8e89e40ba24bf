PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
EXAMPLES := reports/examples

.PHONY: demo test lint lint-scripts wheel-check node-tools bench examples

demo: .venv/base.stamp
	$(BIN)/shapetrace run dlinear --toy

test: .venv/dev.stamp
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-scripts:
	tests/browser/node_modules/.bin/biome ci --error-on-warnings

wheel-check: .venv/dev.stamp
	bash .ci/check-wheel $(BIN)/python

# Biome, for lint-scripts, and what the tests of the notes and of Firefox need. Without it those tests skip.
node-tools:
	npm ci --prefix tests/notes --ignore-scripts --no-audit --no-fund
	npm ci --prefix tests/browser --ignore-scripts --no-audit --no-fund

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks

# Only what a reader opens is kept: the HTML, and the notes, which a repository's web page can show.
examples: .venv/base.stamp
	rm -rf $(EXAMPLES)
	$(BIN)/shapetrace run dlinear --toy --format md -o $(EXAMPLES)/dlinear
	$(BIN)/shapetrace run dlinear --toy --set individual=true -o $(EXAMPLES)/dlinear-individual
	$(BIN)/shapetrace run autoformer --toy -o $(EXAMPLES)/autoformer
	$(BIN)/shapetrace render $(EXAMPLES)/dlinear --lang zh --format md -o $(EXAMPLES)/dlinear-zh
	$(BIN)/shapetrace diff $(EXAMPLES)/dlinear $(EXAMPLES)/dlinear-individual -o $(EXAMPLES)/dlinear-shared-vs-individual
	rm -r $(EXAMPLES)/*/diagrams $(EXAMPLES)/*/trace.json $(EXAMPLES)/dlinear-individual

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@
