PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
NATIVE_SOURCES = $(shell find csrc -name '*.h' -o -name '*.cpp' -o -name '*.cu')
export PATH := $(BIN):$(PATH)

.PHONY: build demo test test-huge lint format bench clean

.venv/ready: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	touch $@

build: .venv/ready
	TORCHOPS_WERROR=1 $(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python -m examples.handwriting

test: build
	$(BIN)/pytest -q $(ARGS)

test-huge: build
	$(BIN)/pytest -q -m huge $(ARGS)

bench: build
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/ready
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf build torchops/*.so
