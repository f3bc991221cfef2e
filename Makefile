# Each target installs what it needs into .venv. ARGS goes to the command, as in
#   make test ARGS="-k linalg"      make bench ARGS="fused --rounds 1"
PYTHON ?= python3
VENV := .venv
RUN := $(VENV)/bin/python

.PHONY: demo test fuzz test-slow test-install test-oldest test-newest
.PHONY: test-packages test-windows test-arm test-models test-gpu bench lint clean
# Two installs into one environment must not overlap.
.NOTPARALLEL:

demo: $(VENV)/has-demo
	$(RUN) examples/digits.py $(ARGS)

test: $(VENV)/has-test
	$(RUN) -m pytest --numprocesses logical --dist worksteal $(ARGS)

# The CUDA back end in full, with no GPU: through NVRTC, and on the simulator in tests/cuda.
# It also downloads three ONNX models, of 180 MB in all.
test-slow: $(VENV)/has-test $(VENV)/bare-cupy
	TRACEJIT_TEST_CUPY=$(VENV)/bare-cupy \
		$(RUN) -m pytest --numprocesses logical --dist worksteal -m slow $(ARGS)

# Each of these makes fresh environments of its own: see tools/environments.py.
test-install test-oldest test-newest test-packages: test-%:
	$(PYTHON) tools/environments.py $*

# A sample of the tests under Wine or QEMU. They need micromamba, and Debian or one of its kin.
test-windows test-arm: test-%:
	$(PYTHON) -m tools.emulators $* $(ARGS)

# The same tests on a real GPU. Its driver must be for CUDA 13.
test-gpu: $(VENV)/has-test $(VENV)/has-cuda13
	TRACEJIT_TEST_GPU=1 $(RUN) -m pytest tests/cuda -m "slow or not slow" $(ARGS)

# Real ONNX models against ONNX Runtime. It adds to test-slow's those exported from PyTorch.
test-models: $(VENV)/has-test $(VENV)/has-models
	$(RUN) -m pytest tests/onnx -m slow $(ARGS)

# Random programs against NumPy. docs/testing.md lists the options, such as ARGS="--count 20000".
fuzz: $(VENV)/has-test
	$(RUN) -m tests.fuzz.campaign $(ARGS)

bench: $(VENV)/has-bench
	$(RUN) -m bench $(ARGS)

lint: $(VENV)/has-lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

clean:
	rm -rf $(VENV) build *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

# The target is pip, not python, so that a set-up which failed half-way is tried again.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "tracejit needs Python 3.11 or newer, as in: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# In a folder of its own, since an environment may hold only one build of CuPy.
$(VENV)/bare-cupy: | $(VENV)/bin/pip
	$(RUN) -m pip install --disable-pip-version-check --no-deps --target $@ cupy-cuda13x cuda-pathfinder

$(VENV)/has-%: pyproject.toml | $(VENV)/bin/pip
	$(RUN) -m pip install --disable-pip-version-check --editable ".[$*]"
	@touch $@
