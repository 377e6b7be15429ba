PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test wheel-test

demo: .venv/.package
	$(BIN)/frcnn-data demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

# Runs the demo from a built wheel, outside the checkout.
wheel-test: .venv/.dev
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(BIN)/python -m build --outdir "$$folder" . > /dev/null; \
	$(BIN)/pip install --quiet --no-deps --target "$$folder/site" "$$folder"/*.whl; \
	test -f "$$folder/site/frcnn_data/py.typed"; \
	cd "$$folder"; PYTHONPATH=site site/bin/frcnn-data demo; \
	ls site/frcnn_data/geometry/__pycache__/boxes.*.nbi > /dev/null

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable ".[dev]"
	$(BIN)/pip install --no-deps lvis==0.5.3  # it asks for a second OpenCV, which would overwrite ours
	touch $@ .venv/.package
