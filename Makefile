# Every target installs what it needs. ARCHS=90a builds for fewer GPUs, and CMAKE_FLAGS goes to CMake.
PYTHON ?= python3
JOBS ?= $(shell nproc)

VENV := .venv/bin
CCACHE := $(shell command -v ccache)
CONFIGURE = cmake -S . -G Ninja $(foreach language,C CXX CUDA,-DCMAKE_$(language)_COMPILER_LAUNCHER=$(CCACHE)) \
	$(if $(TENSORRT_ROOT),-DTENSORRT_ROOT="$(TENSORRT_ROOT)") \
	$(if $(ARCHS),-DTTFUSE_CUDA_ARCHS="$(ARCHS)") $(CMAKE_FLAGS)
EVERYTHING = -DTTFUSE_TESTS=ON -DTTFUSE_TORCH=ON -DPython_EXECUTABLE="$(CURDIR)/$(VENV)/python"
SOURCES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.[ch]' '*.[ch]pp' '*.cu' '*.cuh'))

.PHONY: build test demo gpu-check tensorrt-check lint format configure build-tools format-tools

build: configure
	cmake --build build --parallel $(JOBS)
	echo "$(CURDIR)/python" > "$$($(VENV)/python -c 'import site; print(site.getsitepackages()[0])')/ttfuse.pth"

test: build
	GTEST_BRIEF=1 ctest --test-dir build --verbose --no-tests=error
	$(VENV)/python -m pytest tests

gpu-check: build
	scripts/gpu-check

# The first two lines fail where the tests would only be skipped.
tensorrt-check: build
	test -f build/lib/libttfuse_tensorrt.so
	$(VENV)/python -c 'import tensorrt, torch; torch.zeros(1, device="cuda")'
	$(VENV)/python -m pytest tests/python/test_tensorrt.py tests/python/test_plugins.py

demo: build-tools
	$(CONFIGURE) -B build
	cmake --build build --parallel $(JOBS) --target ttfuse_cli
	build/bin/ttfuse bench --in-features 4096 --out-features 4096 --max-rank 16 --rank 2,4,8,16 --check

# clang-tidy reads each file on its own, so it has a folder with no unity build.
lint: .venv/installed build-tools format-tools
	$(CONFIGURE) -B build/lint $(EVERYTHING) -DTTFUSE_UNITY_BUILD=OFF -DTTFUSE_DEPS_DIR="$(CURDIR)/build/deps"
	@scripts/need clang-tidy-22 run-clang-tidy-22 --help
	@scripts/need libomp-22-dev clang-tidy-22 /dev/null -- -x c++ -include omp.h
	@clang-format-22 --dry-run --Werror $(SOURCES)
	run-clang-tidy-22 -p build/lint -quiet -j $(JOBS) '^(?!.*/_deps/).*\.(c|cpp)$$'
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy

format: .venv/installed format-tools
	@clang-format-22 -i $(SOURCES)
	$(VENV)/ruff check --fix-only
	$(VENV)/ruff format

configure: .venv/installed build-tools
	$(CONFIGURE) -B build $(EVERYTHING)

build-tools:
	@scripts/need ninja-build ninja --version

format-tools:
	@scripts/need clang-format-22 clang-format-22 --version

# pip reads dependency groups from 25.1 on.
.venv/installed: pyproject.toml
	@scripts/need python3-venv $(PYTHON) -c 'import ensurepip'
	$(PYTHON) -m venv .venv
	$(VENV)/python -m pip install --quiet 'pip>=25.1'
	$(VENV)/python -m pip install --quiet --group dev
	touch $@
