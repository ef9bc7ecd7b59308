PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format docs bench chaos soak

demo: .venv/installed  ## Forward a sample feed, lose the primary half-way, verify every byte
	$(BIN)/tradewind demo --once

test: .venv/installed  ## Tests that need a server which isn't installed are skipped
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/installed  ## Regenerate the reference pages
	$(BIN)/python -m rules.properties.reference > docs/properties.md
	$(BIN)/python -m tradewind.reference > docs/reference.md

bench: .venv/installed  ## Measure against the peers and the targets; takes about four hours
	$(BIN)/python -m benchmarks.transfers
	$(BIN)/python -m benchmarks.service
	$(BIN)/python -m benchmarks.languages
	$(BIN)/python -m benchmarks.ledger
	$(BIN)/python -m benchmarks.console

chaos: .venv/installed  ## Judge the promises under 500 faults; ARGS=--help for the options
	$(BIN)/python -m tests.chaos $(ARGS)

soak: .venv/installed  ## See that nothing grows in 30 minutes of steady load
	$(BIN)/python -m tests.chaos.soak $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
