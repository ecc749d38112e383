PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint wheel-demo

install: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $$(command -v $(PYTHON) || echo python3) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,onnx]"
	touch $@

demo: install
	$(BIN)/ethio demo

test: install
	$(BIN)/pytest --numprocesses=3 --dist=loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The built wheel, on the newest Python, outside the checkout.
wheel-demo: install
	scripts/wheel-demo.sh $(DEMO_ARGS)
