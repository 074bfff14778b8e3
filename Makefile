PYTHON ?= python3
DEVICE ?= cpu
# Name an environment of your own, and nothing is installed into it: make test VENV=/path/to/env
# Where $(PYTHON)'s own torch sees a GPU, that environment is the default.
GPU_ENV := $(shell command -v nvidia-smi >/dev/null && $(PYTHON) -c \
	"import sys, torch; torch.cuda.is_available() and print(sys.prefix)" 2>/dev/null)
VENV ?= $(or $(GPU_ENV),.venv)
BIN := $(abspath $(VENV))/bin
READY := $(if $(filter .venv,$(VENV)),.venv/ready)
NATIVE_SOURCES = $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
export PATH := $(BIN):$(PATH)
# Or each of the processes that tests and benchmarks start would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build demo test test-huge sanitize lint format docs bench figures bench-peers \
	bench-networks bench-commands bench-text gpu-verdict clean check-cuda check-installs check-torch-versions \
	check-clang check-clang-syntax check-aarch64 check-old-cpus wheels check-wheels \
	check-windows check-macos check-foreign-syntax

.venv/ready: requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	touch $@

.venv-cuda/ready: requirements-newest.txt
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet --disable-pip-version-check --no-compile -r $<
	touch $@

# The last ones go in without their dependencies, which include an old NumPy and torchvision.
.venv-peers/ready: requirements-peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check -r $<
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --no-deps \
		exoplanet-core pyctcdecode snntorch torchaudio==2.11.0 \
		acvl-utils batchgeneratorsv2 deepbet dynamic-network-architectures nipreps-synthstrip nnunetv2 timm
	touch $@

build: $(READY)
	@TORCHOPS_WERROR=1 $(BIN)/python3 -m building.progress \
		$(BIN)/python3 setup.py --quiet build_ext --inplace

# For every platform and Python, into dist/. ARGS="--platforms windows --pythons 3.12" builds fewer.
wheels: $(READY)
	$(BIN)/python3 -m building.wheels $(ARGS)

demo: build
	$(BIN)/python3 -m examples.handwriting

test: build
	$(BIN)/python3 -m pytest -q -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# Builds as a user would beside the newest torch, for an old and a new GPU. There it repeats the tests
# of derivatives, and those of errors, adoption and wiring. It needs nvcc, but no GPU.
DERIVATIVES := composition or transforms or gradgrad or forward_mode or test_functions or bad_input
HAS_DERIVATIVES := import Contract|contract.compositions|_wiring|torchops import functions
WIRING := errors accelerate accelerated takeover run fusion random_networks explain restore shipping stock_checks keep_memory private_names released
NEWEST_PYTEST := .venv-cuda/bin/python -I -m pytest -q -n auto --maxprocesses 8 --dist loadscope \
	-o pythonpath=tests
check-cuda: .venv-cuda/ready
	PATH=$(CURDIR)/.venv-cuda/bin:$$PATH TORCHOPS_CUDA=1 TORCHOPS_WERROR=1 \
	TORCH_CUDA_ARCH_LIST="7.5;12.0" \
		.venv-cuda/bin/pip install --quiet --force-reinstall --no-deps --no-build-isolation .
	.venv-cuda/bin/python -I -m pytest -q -c /dev/null --rootdir tests/cuda_build \
		--confcutdir tests/cuda_build tests/cuda_build
	$(NEWEST_PYTEST) -k "$(DERIVATIVES)" $(shell grep -lE '$(HAS_DERIVATIVES)' tests/*/test_*.py)
	$(NEWEST_PYTEST) $(wildcard $(WIRING:%=tests/*/test_%.py))

# Clang 14 lacks parts of C++20 that GCC has, such as captured structured bindings. Some of its
# warnings, such as those on passing vectors, come only when it generates code.
VECTOR_FLAGS := $(if $(filter x86_64,$(shell uname -m)),-mavx2 -mfma -mf16c)
SYSTEM_HEADERS := import sysconfig, torch; \
	print(f"-isystem{torch.__path__[0]}/include", "-isystem" + sysconfig.get_path("include"))
check-clang-syntax: $(READY)
	find csrc -name '*.cpp' -not -path '*/cuda/*' | xargs -P $$(nproc) -n 4 clang++ -fsyntax-only \
		-Xclang -emit-llvm-only -std=c++20 -Wall -Wextra -Werror -Icsrc $(VECTOR_FLAGS) \
		-DTORCHOPS_TARGET=avx2 -DTORCH_EXTENSION_NAME=_C \
		$$($(BIN)/python3 -c '$(SYSTEM_HEADERS)')

check-foreign-syntax: $(READY)
	$(BIN)/python3 -m building.wheels.syntax

# The next ones stay outside CI: they take minutes each, or gigabytes. See docs/install.md.
CHECK_INSTALLS = PYTHONPATH=$(CURDIR) $(BIN)/python3 tests/installs/check.py $(ARGS)

check-installs: $(READY)
	$(CHECK_INSTALLS) folder git sdist wheel no-isolation borrowed-torch

check-torch-versions: $(READY)
	$(CHECK_INSTALLS) torch-2.10 torch-2.13 torch-newest

check-clang: $(READY)
	$(CHECK_INSTALLS) clang

check-wheels: $(READY)
	$(CHECK_INSTALLS) oldest newest

check-windows: $(READY)
	$(CHECK_INSTALLS) windows

check-macos: $(READY)
	$(CHECK_INSTALLS) macos

check-aarch64: $(READY)
	$(CHECK_INSTALLS) aarch64

check-old-cpus: build
	$(CHECK_INSTALLS) old-cpus

test-huge: build
	$(BIN)/python3 -m pytest -q -m huge $(ARGS)

# Builds and tests a copy of the tree, so the normal build stays as it is. Needs GCC on Linux.
# It leaves out the handwriting example and the verdict, which would take longer than all the rest.
SANITIZED_TREE := CHANGELOG.md LICENSE README.md benchmarks building csrc docs examples pyproject.toml setup.py \
	tests torchops torchops_launch
sanitize: export CXX := $(CURDIR)/tests/sanitizers/g++
sanitize: $(READY)
	mkdir -p build/sanitize && cd build/sanitize && rm -rf $(SANITIZED_TREE)
	tar c --exclude='*.so' --exclude=__pycache__ $(SANITIZED_TREE) | tar x -C build/sanitize
	cd build/sanitize && TORCHOPS_CUDA=0 $(BIN)/python3 setup.py --quiet build_ext --inplace
	cd build/sanitize && tests/sanitizers/run $(BIN)/python3 -m pytest -q --capture=sys \
		--ignore tests/package/test_handwriting.py --ignore tests/package/test_verdict.py $(ARGS)

bench: build
	$(BIN)/python3 -m benchmarks --device $(DEVICE) $(ARGS)

# Builds, tests, sanitizes and times on a GPU; DEVICE=cpu rehearses. See docs/cuda.md.
OUT ?= build/verdict
gpu-verdict: DEVICE = cuda
gpu-verdict: $(READY)
	$(BIN)/python3 -m benchmarks.verdict --device $(DEVICE) --out $(OUT) $(STAGES)

# These have every peer. Real speech needs the Debian packages that docs/benchmarks.md lists.
AGAINST_PEERS = PATH=$(CURDIR)/.venv-peers/bin:$$PATH .venv-peers/bin/python -m benchmarks $(ARGS)
figures bench-peers bench-networks bench-commands bench-text: build .venv-peers/ready

figures:
	$(AGAINST_PEERS) --write --any-speed
	$(AGAINST_PEERS) --write --huge-pages beam ctc subtensor

bench-peers:
	$(AGAINST_PEERS) align decode lif limb_darkening

bench-networks:
	$(AGAINST_PEERS) networks

bench-commands:
	$(AGAINST_PEERS) commands

bench-text:
	$(AGAINST_PEERS) logits text

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python3 tests/layering.py
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: $(READY)
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Any warning fails it, such as a broken link or a page that mkdocs.yml does not list.
docs: $(READY)
	$(BIN)/mkdocs build

clean:
	rm -rf build torchops/*.so
