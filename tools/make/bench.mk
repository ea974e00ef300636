# `make bench ROWS='casts matmul'` runs some groups of rows, and ROWS=sweep every family of ops.
.PHONY: bench

ROWS ?=
wants = $(or $(if $(ROWS),,all),$(filter $(1),$(ROWS)))

# conda-forge builds llama.cpp without AVX. LLAMA_CPP_NATIVE names the prefix of a build for this processor, to race too.
LLAMA_CPP_CONDA ?= $(BUILD)/llama-cpp
LLAMA_CPP_PEERS := $(BUILD)/bench/llama-cpp-conda-forge $(if $(LLAMA_CPP_NATIVE),$(BUILD)/bench/llama-cpp-native)

bench:
	@tools/packages.sh install build
	@$(MAKE) --silent $(VENV)/ready $(if $(call wants,resnet),$(BUILD)/resnet18/model.safetensors) $(if $(call wants,llama),llama-model)
	@$(MAKE) --silent all $(BUILD)/bench/sgemm $(BUILD)/bench/floor $(if $(call wants,llama),$(LLAMA_CPP_PEERS))
	@$(VENV)/bin/python bench/run.py --build $(BUILD) $(ROWS)

$(BUILD)/bench/sgemm: bench/sgemm.c bench/commands.h | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) $< -o $@ $(call package,--libs openblas)

$(BUILD)/bench/floor: bench/floor.c bench/commands.h | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) -O3 -march=native -ffp-contract=fast $< -o $@

$(LLAMA_CPP_CONDA)/include/llama.h:
	@command -v micromamba >/dev/null || { echo "Install micromamba to fetch llama.cpp, or set LLAMA_CPP_CONDA."; exit 1; }
	@echo "Installing llama.cpp in $(LLAMA_CPP_CONDA)"
	@micromamba create -q -y -p $(abspath $(LLAMA_CPP_CONDA)) -c conda-forge 'llama.cpp=*=cpu*'

# Later releases deprecate the calls that earlier ones need.
link_llama_cpp = mkdir -p $(@D) && $(COMPILE) -Wno-deprecated-declarations \
  -isystem $(1)/include $< -o $@ -L$(1)/lib -Wl,-rpath,$(1)/lib -lllama

$(BUILD)/bench/llama-cpp-conda-forge: bench/llama_cpp.c bench/commands.h $(LLAMA_CPP_CONDA)/include/llama.h
	@$(call link_llama_cpp,$(abspath $(LLAMA_CPP_CONDA)))

$(BUILD)/bench/llama-cpp-native: bench/llama_cpp.c bench/commands.h $(LLAMA_CPP_NATIVE)/include/llama.h
	@$(call link_llama_cpp,$(abspath $(LLAMA_CPP_NATIVE)))

# The linter can read this peer only where its header has been fetched.
$(BUILD)/tidy/bench/llama_cpp.ok: LANGUAGE += -isystem $(LLAMA_CPP_CONDA)/include
UNREADABLE_C_FILES := $(if $(wildcard $(LLAMA_CPP_CONDA)/include/llama.h),,bench/llama_cpp.c)
