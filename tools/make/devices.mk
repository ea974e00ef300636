# Tests and benchmarks on devices. `make test-opencl DEVICE_SPECS=spec/devices/kernels_test.lua` runs some of the tests.
.PHONY: test-opencl test-cuda bench-cuda run-device-specs check-device-abi

DEVICE_SPECS ?= $(wildcard spec/devices/*_test.lua)
CUDA_HOME ?= /usr/local/cuda
HAS_NVRTC = $(wildcard $(CUDA_HOME)/lib64/libnvrtc.so)

run-device-specs: all $(SPEC_MODULES)
	@$(SPEC_ENVIRONMENT) $(SPEC_RUNNER) spec/support/busted.lua --output=spec/support/report.lua $(DEVICE_SPECS)

check-device-abi:
	@$(CC) $(LANGUAGE) -isystem $(CUDA_HOME)/include -Werror -fsyntax-only spec/devices/abi.c

# PoCL would otherwise compile a kernel again for each size of group, and spend most of the time optimising.
test-opencl: export POCL_WORK_GROUP_SPECIALIZATION = 0
test-opencl: export POCL_EXTRA_BUILD_FLAGS ?= -cl-opt-disable
test-opencl: export POCL_CACHE_DIR ?= $(abspath $(BUILD))/pocl-cache
test-opencl: export LD_LIBRARY_PATH := $(if $(HAS_NVRTC),$(CUDA_HOME)/lib64:)$(LD_LIBRARY_PATH)
test-opencl:
	@tools/packages.sh install build test opencl
	@echo "$(if $(HAS_NVRTC),Each kernel is also compiled with NVRTC.,NVRTC is not in $(CUDA_HOME), so no CUDA is compiled.)"
	@TENON_DEVICE=opencl TENON_CHECK_CUDA=$(if $(HAS_NVRTC),1) $(MAKE) check-device-abi run-device-specs

# These two use the PyTorch, JAX and CuPy of $(PYTHON), since those must suit the machine's driver.
test-cuda:
	@tools/packages.sh install build test
	@TENON_DEVICE=cuda $(MAKE) check-device-abi run-device-specs python
	@PYTHONPATH=$(abspath $(BUILD))/python $(PYTHON) -m pytest spec/devices

bench-cuda:
	@tools/packages.sh install build
	@$(MAKE) --silent all
	@$(PYTHON) bench/gpu.py --build $(BUILD) $(ROWS)
