PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# NumPy 2.6 has so many overloads that mypy takes minutes over one nested expression. It reads these stubs instead.
NUMPY_FOR_MYPY := 2.4.6

.PHONY: demo test lint docs

demo: $(READY)
	$(BIN)/missdiff demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/manual

$(READY): requirements-dev.txt pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/stubs numpy==$(NUMPY_FOR_MYPY)
	touch $@
