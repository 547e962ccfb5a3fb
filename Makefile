# Each target sets up whatever it needs: system packages, a virtual environment in .venv, and a build in build/release.

PYTHON ?= python3
WARNINGS_AS_ERRORS ?= OFF
FUZZ_SECONDS ?= 900
BUNDLE_PYTHON ?= python3.12
export PYTHON
export PATH := $(CURDIR)/.venv/bin:$(PATH)

BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv/bin/onnxweld bench --strict
LOWEST_PYTEST = PYTHONPATH=$(CURDIR)/python build/lowest/bin/python -m pytest -q
PRINT_SITE = import site; print(site.getsitepackages()[0])
CUDA_SOURCES = $(CURDIR)/build/cuda/sources
CUDA_PYTEST = STAND_IN_SOURCES=$(CUDA_SOURCES) XDG_CACHE_HOME=$(CURDIR)/build/cuda PYTHONPATH=tests/cuda .venv/bin/python -m pytest -q
AARCH64_PYTEST = PYTHONPATH=$(CURDIR)/python build/aarch64-sysroot/usr/bin/python -m pytest -q
AARCH64_INTEGER_TESTS = $(addprefix tests/python/cpu/,gemm/test_integer_matmul.py gemm/test_narrow_weights.py conv/test_integer_conv.py)
CPP_FILES = $(shell find include src python/bindings tests/c_api tests/cpp tests/cuda tests/fuzz benchmarks examples -name '*.cpp' -o -name '*.[ch]')

.PHONY: demo test test-opinfo test-downloads bench bench-fused bench-compilers bench-traced bench-shapes bench-profiles bench-long-graphs bench-growth bench-weights bench-layers bench-zoo bench-pipelines bench-csv bench-trees bench-training bench-nets bench-language operators picture lint format sanitize sanitize-threads build packages clean
.PHONY: test-aarch64 test-cuda test-cuda-short bench-cuda cuda-bundle stand-in
.PHONY: bench-decoders wheel test-clients test-packages test-lowest fuzz clang
.PHONY: test-c-api bench-c-api
.NOTPARALLEL:

demo: build
	@scripts/install-packages graphviz
	.venv/bin/python examples/demo.py

test: build .venv/test.installed
	@scripts/install-packages graphviz chromium
	.venv/bin/cmake --build --preset release --parallel "$$(nproc)"
	.venv/bin/ctest --preset release
	.venv/bin/python -m pytest -q

# On the GPU if there is one, and otherwise on the stand-in, whose kernels the real NVRTC then compiles.
test-cuda: build stand-in .venv/test.installed .venv/cuda.installed
	rm -rf build/cuda && mkdir -p $(CUDA_SOURCES)
	ONNXWELD_RANDOM_GRAPHS=2000 $(CUDA_PYTEST) -n auto tests/cuda
	$(CUDA_PYTEST) -n auto -p on_cuda $(addprefix tests/python/,conformance/test_onnx_backend.py ops cpu autodiff train \
	    semantics/test_arithmetic.py semantics/test_buffers.py semantics/test_half_precision.py)
	.venv/bin/python tests/cuda/compile_for_gpus.py $(CUDA_SOURCES)

test-cuda-short: build stand-in .venv/test.installed .venv/nvrtc.installed
	rm -rf build/cuda && mkdir -p $(CUDA_SOURCES)
	$(CUDA_PYTEST) tests/cuda -k 'not (resnet18 or mobilenet_v2 or lightgbm)'
	.venv/bin/python tests/cuda/compile_for_gpus.py $(CUDA_SOURCES)

stand-in: packages .venv/build.installed
	.venv/bin/cmake -S tests/cuda/stand_in -B build/stand_in -G Ninja --log-level=WARNING
	.venv/bin/cmake --build build/stand_in --parallel "$$(nproc)"

# This needs a GPU, and a CUDA build of torch in .venv.
bench-cuda: build .venv/test.installed .venv/cuda.installed
	.venv/bin/python benchmarks/gpu.py $(ARGS)

# For a GPU machine without a network or the build's packages: unpack it there, and run check.py.
cuda-bundle: build .venv/test.installed
	$(BUNDLE_PYTHON) -m venv build/bundle
	build/bundle/bin/pip install --quiet --disable-pip-version-check -r requirements/build.txt -r requirements/wheel.txt
	PATH=$(CURDIR)/build/bundle/bin:$$PATH python scripts/build_wheel.py
	rm -rf build/bundle/oracles
	build/bundle/bin/pip download --quiet --disable-pip-version-check --no-deps --constraint requirements/build.txt \
	    --dest build/bundle/oracles onnx ml_dtypes
	.venv/bin/python scripts/cuda_bundle.py dist/*.whl build/bundle/oracles/*.whl

# For example: make test-opinfo ARGS="clamp norm --seed 1"
test-opinfo: build .venv/test.installed
	cd tests/python && ../../.venv/bin/python -m opinfo $(ARGS)

test-downloads: build .venv/test.installed .venv/downloads.installed .venv/genai.installed
	.venv/bin/python -m pytest -q tests/downloads

# For example: make test-clients ARGS="-k whisper -s"
test-clients: build build/clients/installed
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 build/clients/bin/python -m pytest -q tests/clients $(ARGS)

# The clients need older libraries than .venv has, so they get an environment that comes before it on the path.
build/clients/installed: requirements/clients.txt | .venv/test.installed .venv/bin/onnxweld
	.venv/bin/python -m venv --clear build/clients
	printf '%s\n' "$(CURDIR)/python" "$$(.venv/bin/python -c '$(PRINT_SITE)')" \
	    > "$$(build/clients/bin/python -c '$(PRINT_SITE)')/project.pth"
	build/clients/bin/pip install --quiet --disable-pip-version-check --no-warn-conflicts -r $<
	@touch $@

# Builds programs against three releases of onnxruntime, and runs them on both libraries. It needs micromamba.
test-c-api: build clang .venv/test.installed .venv/downloads.installed $(addprefix build/onnxruntime/,1.16.0 1.20.1 1.24.2)
	.venv/bin/cmake --preset sanitizers --log-level=WARNING --no-warn-unused-cli
	.venv/bin/cmake --build --preset sanitizers --parallel "$$(nproc)" --target onnxweld_c
	.venv/bin/python -m pytest -q tests/c_api $(ARGS)

build/onnxruntime/%:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'onnxruntime-cpp=$*=*cpu'

# The lowest versions that pyproject.toml allows, in an environment of their own. The rest of the tests need later
# versions for their own oracles and models. Where numpy is the oracle, it is told to promote as NumPy 2 does.
test-lowest: build build/lowest/installed
	$(LOWEST_PYTEST) $(addprefix tests/python/,tracer/test_numpy_versions.py session/test_session.py train/test_fit.py \
	    profiling/report/test_plots.py stored cli data/test_csv.py convert/test_sklearn_trees.py torch_module/test_training.py)
	NPY_PROMOTION_STATE=weak $(LOWEST_PYTEST) $(addprefix tests/python/tracer/,test_function.py test_control.py test_gradient.py)

build/lowest/installed: requirements/lowest.txt | packages
	$(PYTHON) -m venv --clear build/lowest
	build/lowest/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# Under qemu: everything on a Neoverse N1, which has dot products, and the integer kernels again on a Cortex-A53.
test-aarch64: export QEMU_CPU = neoverse-n1
test-aarch64: build/aarch64-sysroot/installed
	.venv/bin/cmake --preset aarch64 --log-level=WARNING
	.venv/bin/cmake --build --preset aarch64 --parallel "$$(nproc)"
	.venv/bin/ctest --preset aarch64
	$(AARCH64_PYTEST) tests/python/conformance/test_onnx_backend.py $(AARCH64_INTEGER_TESTS)
	QEMU_CPU=cortex-a53 GTEST_FILTER='Int8*:Narrow*' .venv/bin/ctest --preset aarch64 --tests-regex engine
	QEMU_CPU=cortex-a53 $(AARCH64_PYTEST) $(AARCH64_INTEGER_TESTS)

build/aarch64-sysroot/installed: scripts/aarch64-sysroot requirements/aarch64.txt | .venv/build.installed
	@scripts/install-packages g++-aarch64-linux-gnu qemu-user
	scripts/aarch64-sysroot
	@touch $@

# The sdist and a self-contained wheel, in dist.
wheel: packages .venv/build.installed .venv/wheel.installed
	.venv/bin/python scripts/build_wheel.py

# Installs those two and the last commit, each in a new environment. With the wheel's, that is three whole builds.
test-packages: wheel
	@scripts/install-packages git
	.venv/bin/python -m pytest -q tests/packages

# For example: make bench ARGS="kernels --threads 2"
bench: build .venv/test.installed
	$(BENCH) $(or $(ARGS),kernels tabular nets)

# For example: make bench-fused ARGS=--benchmark_filter=axpy
bench-fused: build
	.venv/bin/cmake --build --preset release --parallel "$$(nproc)" --target onnxweld_bench_fused onnxweld_bench_emission
	$(BENCH) kernels --stage export --folder build/workloads
	build/release/benchmarks/cpp/onnxweld_bench_fused build/workloads/kernels $(ARGS)
	build/release/benchmarks/cpp/onnxweld_bench_emission

# numba and lleaves need different versions of llvmlite, so this and bench-trees each undo the other's install.
bench-compilers: build .venv/compilers.installed
	@rm -f .venv/trees.installed
	$(BENCH) benchmarks/compilers.py $(ARGS)

bench-traced: build .venv/compilers.installed
	@rm -f .venv/trees.installed
	$(BENCH) traced $(ARGS)

bench-shapes: build .venv/test.installed .venv/downloads.installed
	.venv/bin/python benchmarks/shapes.py

bench-profiles: build .venv/test.installed
	.venv/bin/python benchmarks/profiles.py

bench-long-graphs: build .venv/test.installed
	.venv/bin/python benchmarks/long_graphs.py $(ARGS)

bench-growth: build
	.venv/bin/python benchmarks/growth.py

bench-weights: build
	.venv/bin/python benchmarks/weights.py $(ARGS)

# For example: make bench-layers ARGS="Pool --threads 2"
bench-layers: build .venv/test.installed
	.venv/bin/python benchmarks/layers.py $(ARGS)

# For example: make bench-zoo ARGS="resnet50 resnet50_qdq"
bench-zoo: build .venv/test.installed .venv/downloads.installed
	.venv/bin/python benchmarks/zoo.py $(ARGS)

# For example: make bench-pipelines ARGS="logistic words"
bench-pipelines: build .venv/test.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv/bin/python benchmarks/pipeline_speed.py $(ARGS)

# For example: make bench-c-api ARGS=logistic
bench-c-api: build .venv/test.installed
	.venv/bin/cmake --build --preset release --target onnxweld_bench_c_api
	.venv/bin/python benchmarks/c_api.py $(ARGS)

bench-csv: build .venv/test.installed
	.venv/bin/python benchmarks/csv_scoring.py $(ARGS)

bench-trees: build .venv/test.installed .venv/trees.installed
	@rm -f .venv/compilers.installed
	$(BENCH) benchmarks/trees.py $(ARGS)

# For example: make bench-training ARGS="--threads 2". Most of its time is Inductor's compiling.
bench-training: build .venv/test.installed
	$(BENCH) training $(ARGS)
	.venv/bin/python benchmarks/fine_tuning.py $(ARGS)

# For example: make bench-nets ARGS="--threads 2"
bench-nets: build .venv/test.installed
	$(BENCH) nets --runtimes onnxweld,onnxruntime,openvino $(ARGS)

bench-language: build .venv/test.installed
	$(BENCH) benchmarks/language.py --repeat 10 $(ARGS)

# For example: make bench-decoders ARGS="int4 --lengths 128 --threads 2". The first run builds llama.cpp.
bench-decoders: build .venv/test.installed .venv/downloads.installed .venv/genai.installed .venv/llama.installed
	.venv/bin/python benchmarks/decoders.py $(ARGS)

operators: build
	.venv/bin/python scripts/operator_table.py

# The README's picture of the demo's report.
picture: demo .venv/test.installed
	@scripts/install-packages chromium fonts-inter
	.venv/bin/python scripts/report_picture.py

lint: build .venv/test.installed .venv/lint.installed
	.venv/bin/clang-format --dry-run --Werror $(CPP_FILES)
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	.venv/bin/run-clang-tidy.py -p build/release -j "$$(nproc)" -quiet -hide-progress -source-filter '(?!.*/\.venv/)'

format: .venv/lint.installed
	.venv/bin/clang-format -i $(CPP_FILES)
	.venv/bin/ruff check --select I --fix --quiet
	.venv/bin/ruff format

sanitize: PRESET = sanitizers
sanitize-threads: PRESET = thread-sanitizer
sanitize sanitize-threads: clang .venv/build.installed
	.venv/bin/cmake --preset $(PRESET) --log-level=WARNING --no-warn-unused-cli
	.venv/bin/cmake --build --preset $(PRESET) --parallel "$$(nproc)"
	.venv/bin/ctest --preset $(PRESET)

fuzz: clang build/fuzzers/seeds
	.venv/bin/cmake --preset fuzzers --log-level=WARNING --no-warn-unused-cli
	.venv/bin/cmake --build --preset fuzzers --parallel "$$(nproc)"
	tests/fuzz/run build/fuzzers $(FUZZ_SECONDS)

build/fuzzers/seeds: | build .venv/test.installed
	PYTHONPATH=tests/fuzz .venv/bin/python -m pytest -q -p seeds --seeds=$@.part \
	    $(addprefix tests/python/,ops cpu compiler backends format conformance/test_onnx_backend.py)
	mv $@.part $@

clang:
	@scripts/install-packages clang-19 libclang-rt-19-dev llvm-19

# The Python extension and the C library, which are all that the package needs.
build: packages .venv/build.installed .venv/bin/onnxweld
	.venv/bin/cmake --preset release --log-level=WARNING -DONNXWELD_WARNINGS_AS_ERRORS=$(WARNINGS_AS_ERRORS)
	.venv/bin/cmake --build --preset release --parallel "$$(nproc)" --target _core onnxweld_c

packages:
	@scripts/install-packages

.venv/bin/pip: | packages
	$(PYTHON) -m venv .venv

.venv/%.installed: requirements/%.txt | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# Only its model builder is used, and its dependencies could replace onnxruntime.
.venv/genai.installed: | .venv/bin/pip
	.venv/bin/pip install --quiet --disable-pip-version-check --no-deps onnxruntime-genai
	@touch $@

.venv/llama.installed: export CMAKE_ARGS = -DLLAVA_BUILD=OFF

# The environment uses the package where it lies, so an edit or a rebuild needs no install.
.venv/bin/onnxweld: | .venv/bin/pip
	@cd "$$(.venv/bin/python -c '$(PRINT_SITE)')" && echo "$(CURDIR)/python" > onnxweld.pth && \
	    mkdir -p onnxweld_checkout-0.dist-info && cd onnxweld_checkout-0.dist-info && \
	    printf 'Metadata-Version: 2.1\nName: onnxweld-checkout\nVersion: 0\n' > METADATA && \
	    printf '[torch_dynamo_backends]\nonnxweld = onnxweld.torch._compile:backend\n' > entry_points.txt
	@printf '#!/bin/sh\nexec "$(CURDIR)/.venv/bin/python" -m onnxweld "$$@"\n' > $@
	@chmod +x $@

clean:
	rm -rf build dist python/onnxweld/*.so python/onnxweld/lib
