# The entry points. CMake does the building; each target first installs the Debian packages that it
# lacks. GCC 16 and CMake 4.4 are not among those, and have to be on the PATH.
#
#   make              the program, at build/bitmill
#   make demo         quantize a small model and ask it a question
#   make test         the C++ tests
#   make cuda         the program with its CUDA back end; needs the CUDA toolkit
#   make cuda-tests   that, with its tests and its benchmark
#   make install      the program, the library and its headers, into PREFIX
#   make wheel        a self-contained Python wheel, in build/wheels
#   make packages     only install what building needs
#   make clean
#   make lint         formatting and static checks
#   make sanitize     the C++ tests under the address and undefined-behaviour sanitizers
#   make fuzz         the parsers under libFuzzer, briefly; FUZZ_FLAGS=-max_total_time=600 is thorough
#   make portability  the kernels on Arm, and the program on older x86 processors, under qemu
#   make peers        comparisons with llama.cpp and the Python packages; the wheel; the docs' examples

BUILD ?= build
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
FUZZ_FLAGS ?= -seed=1 -runs=2000
OPTIMIZE_CUDA ?= ON
DEMO_MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct

BUILD_PACKAGES := ca-certificates libc6-dev ninja-build pkg-config libarchive-dev libcld2-dev \
  libcli11-dev libcsv-dev libcurl4-openssl-dev libfmt-dev libpcre2-dev libprotozero-dev libssl-dev \
  libutf8proc-dev nlohmann-json3-dev
TEST_PACKAGES := $(BUILD_PACKAGES) libgmock-dev libgtest-dev librapidcheck-dev
LINT_PACKAGES := $(TEST_PACKAGES) clang-format-22 clang-tidy-22 libclang-rt-22-dev \
  python3-dev python3-venv shellcheck
FUZZ_PACKAGES := $(TEST_PACKAGES) clang-22 libclang-rt-22-dev
PORTABILITY_PACKAGES := $(TEST_PACKAGES) googletest qemu-user

CONFIGURE := cmake -S . -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
CTEST := ctest --output-on-failure --no-tests=error --parallel $(shell getconf _NPROCESSORS_ONLN)
CUDA_FLAGS := -DBITMILL_CUDA=ON -DBITMILL_OPTIMIZE_CUDA=$(OPTIMIZE_CUDA)
LINTERS := $(BUILD)/linters
WHEEL_TOOLS := $(abspath $(BUILD))/wheel-tools

.PHONY: all packages cuda cuda-tests demo test install wheel clean lint sanitize fuzz portability peers
# The targets share a build folder and the package manager, and Ninja uses every core by itself.
.NOTPARALLEL:

all: packages
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target bitmill bitmill_library

packages:
	@scripts/install_packages.sh $(BUILD_PACKAGES)

cuda:
	@scripts/install_packages.sh g++
	$(MAKE) all CMAKE_FLAGS="$(CMAKE_FLAGS) $(CUDA_FLAGS)"

cuda-tests:
	@scripts/install_packages.sh $(TEST_PACKAGES) g++
	$(CONFIGURE) -B $(BUILD) -DBITMILL_TESTS=ON $(CUDA_FLAGS)
	cmake --build $(BUILD) --target bitmill cuda_test cuda_products

demo: all
	$(BUILD)/bitmill quantize $(DEMO_MODEL) -o $(BUILD)/demo.gguf --force
	$(BUILD)/bitmill run $(BUILD)/demo.gguf --temperature 0 -n 100 \
	  -p "What is the capital of France? Answer in one word."

test:
	@scripts/install_packages.sh $(TEST_PACKAGES)
	$(CONFIGURE) -B $(BUILD) -DBITMILL_TESTS=ON
	cmake --build $(BUILD)
	$(CTEST) --test-dir $(BUILD)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

# It shares the build folder, so that little is compiled again.
wheel:
	@scripts/install_packages.sh $(BUILD_PACKAGES) python3-dev python3-venv
	@scripts/make_venv.sh $(WHEEL_TOOLS) scripts/requirements-wheel.txt
	rm -rf $(BUILD)/wheels $(BUILD)/plain-wheel
	$(WHEEL_TOOLS)/bin/pip wheel . --quiet --no-deps --no-build-isolation \
	  --config-settings build-dir=$(BUILD) --wheel-dir $(BUILD)/plain-wheel
	PATH="$(WHEEL_TOOLS)/bin:$$PATH" auditwheel repair --wheel-dir $(BUILD)/wheels \
	  $(BUILD)/plain-wheel/*.whl

clean:
	rm -rf $(BUILD)

lint:
	@scripts/install_packages.sh $(LINT_PACKAGES)
	@scripts/make_venv.sh $(LINTERS) scripts/requirements-lint.txt
	find bench examples include python src tests -name '*.cpp' -o -name '*.h' -o -name '*.cu*' | \
	  xargs clang-format-22 --dry-run --Werror
	shellcheck .ci/run scripts/*.sh tests/*.sh
	$(LINTERS)/bin/ruff format --check .
	$(LINTERS)/bin/ruff check .
	$(LINTERS)/bin/mypy python/bitmill $(wildcard bench/*.py scripts/*.py)
	$(CONFIGURE) -B $(BUILD)/lint -DBITMILL_TESTS=ON -DCMAKE_UNITY_BUILD=OFF \
	  -DBITMILL_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(LINTERS))/bin/python
	$(LINTERS)/bin/python scripts/tidy.py $(BUILD)/lint

# The tests left out repeat others' code for more shapes, and would take minutes here.
sanitize: export GTEST_FILTER = -*.EveryFamily*:*.EachBit*:*.ATrellis*:*.TinyAnd*:*.EveryPresetPasses*
sanitize:
	$(MAKE) test BUILD=$(BUILD)/sanitize CMAKE_FLAGS="$(CMAKE_FLAGS) -DBITMILL_SANITIZE=ON"

fuzz:
	@scripts/install_packages.sh $(FUZZ_PACKAGES)
	$(CONFIGURE) -B $(BUILD)/fuzz -DCMAKE_CXX_COMPILER=clang++-22 -DBITMILL_TESTS=ON -DBITMILL_FUZZ=ON
	cmake --build $(BUILD)/fuzz --target fuzz_parsers
	scripts/fuzz.sh $(BUILD)/fuzz $(FUZZ_FLAGS)

# The scalar kernels are left out on Arm: they are tested natively, and are slow to emulate.
portability: export ARM_TOOLS = $(abspath $(BUILD))/arm-tools
portability:
	@scripts/install_packages.sh $(PORTABILITY_PACKAGES)
	test -d "$$ARM_TOOLS" || micromamba create --yes --quiet --prefix "$$ARM_TOOLS" \
	  --override-channels --channel conda-forge "gxx_impl_linux-aarch64>=15"
	$(CONFIGURE) -B $(BUILD) -DBITMILL_TESTS=ON
	cmake --build $(BUILD) --target bitmill write_tiny_model
	tests/quantize_and_run.sh $(BUILD) qemu-x86_64 -cpu Nehalem
	tests/quantize_and_run.sh $(BUILD) qemu-x86_64 -cpu Haswell
	$(CONFIGURE) -B $(BUILD)/arm --toolchain $(CURDIR)/cmake/Aarch64.cmake \
	  -DBITMILL_TESTS=ON -DBITMILL_KERNELS_ONLY=ON
	cmake --build $(BUILD)/arm
	GTEST_FILTER='-*/scalar' $(CTEST) --test-dir $(BUILD)/arm

peers: all wheel
	$(WHEEL_TOOLS)/bin/pip install --quiet --no-deps --upgrade --target $(BUILD)/site $(BUILD)/wheels/*.whl
	BITMILL=$(abspath $(BUILD))/bitmill PYTHONPATH=$(abspath $(BUILD))/site scripts/peers.sh \
	  sh -c '"$$PEER_PYTHON" -m pytest tests/peers $(PYTEST_FLAGS)'
