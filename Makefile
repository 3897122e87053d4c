PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST_ARGS ?=
GPU_TEST_ARGS ?=
FUZZ_SECONDS ?= 30
SEED ?= 1
FAULTS ?= 200
PODS ?= 2000
BUNDLE := build/gpu-bundle
VENDOR = $(BIN)/pip install --quiet --quiet --constraint constraints.txt --no-deps --no-compile --only-binary=:all:
# Status 5 means that PYTEST_ARGS chose no test of this part.
PYTEST = sh -c '"$$@" || [ $$? = 5 ]' - $(BIN)/pytest $(PYTEST_ARGS)
# Three fill two cores. More would slow test-cluster, which sets the length, and leave it to end alone.
JOBS ?= 3
SIDE_BY_SIDE = --no-print-directory --jobs=$(JOBS) --output-sync
# For parts that only compute, so that they do not hold up those that watch a clock.
YIELDING := nice -n 5
NATIVE_TESTS := tests/shim tests/simulated_driver tests/elastic tests/local tests/gpu tests/agent tests/test_wheel.py
C_FILES = $(shell git ls-files '*.c' '*.h')
SHIM_SANITIZED_TESTS = $(patsubst %,tests/shim/test_%.py,compute limits_file memory processes reports)

# The tests start Python thousands of times, and each would compile gpupool anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test-native test-python test-cluster test-cluster-aloud test-bringup test-chaos test-sandbox test-asan test-tsan
.PHONY: fuzz demo chaos check test test-quick test-sanitizers gpu-test gpu-bundle lint format native dashboards wheel constraints protos clean

demo: native ## Two nodes with simulated cards, running the examples (needs root)
	@$(BIN)/gpupool demo

test: native ## Every test; those that start a cluster need root
	@$(MAKE) $(SIDE_BY_SIDE) test-cluster test-bringup test-native test-python test-chaos test-sandbox

test-quick: native ## The tests that need no cluster
	@$(MAKE) $(SIDE_BY_SIDE) test-native test-python

check: native ## Lint, every test and the sanitizers. The longest parts start first.
	@$(MAKE) $(SIDE_BY_SIDE) --keep-going test-cluster test-bringup lint test-native test-python test-chaos test-tsan test-sandbox test-asan

test-native:
	$(PYTEST) -m 'not cluster' $(NATIVE_TESTS)

test-python:
	$(YIELDING) $(PYTEST) -m 'not cluster' $(addprefix --ignore=,$(NATIVE_TESTS))

# The longest part shows its progress: make holds back the output of any command but another make.
test-cluster:
	@$(MAKE) --no-print-directory --output-sync=none test-cluster-aloud

test-cluster-aloud:
	$(PYTEST) -m cluster tests/cluster

test-bringup:
	GPUPOOL_TEST_SANDBOX=$${GPUPOOL_TEST_SANDBOX:+$$GPUPOOL_TEST_SANDBOX-bringup} $(PYTEST) -m cluster tests/bringup

test-chaos:
	GPUPOOL_TEST_SANDBOX=$${GPUPOOL_TEST_SANDBOX:+$$GPUPOOL_TEST_SANDBOX-chaos} $(PYTEST) -m cluster tests/chaos

test-sandbox:
	$(PYTEST) -m cluster --ignore=tests/cluster --ignore=tests/bringup --ignore=tests/chaos

chaos: native ## Churn pods on a sandbox while its parts fail (needs root); see docs/reference/faults.md
	@$(BIN)/python -m tests.chaos --seed $(SEED) --faults $(FAULTS) --pods $(PODS)

gpu-test: | $(BUNDLE) ## On a real card. Needs only the bundle: no network, compiler or .venv
	@version=$$($(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])'); \
	PYTHONPATH=$(CURDIR)/$(BUNDLE)/common:$(CURDIR)/$(BUNDLE)/$$version $(PYTHON) -m tests.gpu $(GPU_TEST_ARGS)

$(BUNDLE):
	@$(MAKE) gpu-bundle

gpu-bundle: native ## gpupool as it is now, what it imports for each Python, and GPUPOOL_REMOTE_ENGINE
	rm -rf $(BUNDLE).partial
	$(VENDOR) --target $(BUNDLE).partial/common click nvidia-ml-py
	$(VENDOR) --target $(BUNDLE).partial/common --python-version 3.11 cryptography
	for version in 3.11 3.12 3.13 3.14; do \
		$(VENDOR) --target $(BUNDLE).partial/$$version --python-version $$version msgspec pyyaml cffi || exit; \
	done
	cp -r src/gpupool $(BUNDLE).partial/common
	[ -z "$$GPUPOOL_REMOTE_ENGINE" ] || $(BIN)/python -m tests.gpu.remote $(BUNDLE).partial/remote
	rm -rf $(BUNDLE) && mv $(BUNDLE).partial $(BUNDLE)

test-sanitizers: native ## The shim's tests again, under ASan with UBSan and under TSan
	@$(MAKE) $(SIDE_BY_SIDE) test-tsan test-asan

test-asan:
	GPUPOOL_SHIM_SANITIZE=address,undefined $(PYTEST) $(SHIM_SANITIZED_TESTS)

test-tsan:
	GPUPOOL_SHIM_SANITIZE=thread $(PYTEST) $(SHIM_SANITIZED_TESTS)

fuzz: $(INSTALLED) ## Each parser for FUZZ_SECONDS, guided by coverage. FUZZ_TARGETS chooses some.
	test -d build/atheris || $(BIN)/pip install --quiet --target build/atheris atheris==3.0.0
	PYTHONPATH=build/atheris nice -n 19 $(BIN)/python -m tests.fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(YIELDING) $(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(C_FILES)

native: $(INSTALLED) ## Rebuild the C libraries if their source has changed
	@$(BIN)/python native/build.py

dashboards: $(INSTALLED) ## Write the chart's Grafana dashboards anew
	$(BIN)/python -m dashboards

wheel: $(INSTALLED) ## GPUPOOL_ARCH=aarch64 builds for Arm
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

constraints: ## Pin the newest versions of all dependencies
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/pip install --quiet -e '.[sandbox,dev]'
	build/constraints/bin/pip freeze --exclude gpupool > constraints.txt

# The oldest generator that matches the protobuf in pyproject.toml, so that its output loads in every later one.
protos: KUBELET_API = src/gpupool/agent/kubelet_api
protos:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.71.0
	build/protoc/bin/python -m grpc_tools.protoc -I$(KUBELET_API) \
		--python_out=$(KUBELET_API)/generated --pyi_out=$(KUBELET_API)/generated kubelet.proto

clean:
	rm -rf .venv build dist src/gpupool/native

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpupool needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing gpupool into .venv (about a minute, the first time)"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "  fetching the dependencies"
	@$(BIN)/pip install --quiet --quiet --requirement constraints.txt
	@echo "  building the C libraries"
	@$(BIN)/pip install --quiet --quiet --constraint constraints.txt --editable '.[sandbox,dev]'
	@touch $@
