# `make bench ROWS='casts matmul'` runs some groups of rows, and ROWS=sweep every family of ops.
.PHONY: bench

ROWS ?=
wants = $(or $(if $(ROWS),,all),$(filter $(1),$(ROWS)))

# LLAMA_CPP_NATIVE names the prefix of a llama.cpp that was built for this processor. Without it, Llama has no peer.
LLAMA_CPP_PEERS := $(if $(LLAMA_CPP_NATIVE),$(BUILD)/bench/llama-cpp)

bench:
	@tools/packages.sh install build
	@$(MAKE) --silent $(VENV)/ready $(if $(call wants,resnet),$(BUILD)/resnet18/model.safetensors) $(if $(call wants,llama),llama-model)
	@$(if $(call wants,exported),$(MAKE) --silent $(VENV)/runtimes-ready)
	@$(MAKE) --silent all $(BUILD)/bench/sgemm $(BUILD)/bench/floor $(if $(call wants,llama),$(LLAMA_CPP_PEERS))
	@$(VENV)/bin/python bench/run.py --build $(BUILD) $(ROWS)

# Only the benchmarks need these. OpenVINO works without the package that reports its use.
$(VENV)/runtimes-ready: $(VENV)/ready
	@echo "Installing ONNX Runtime and OpenVINO in $(VENV)"
	@$(VENV)/bin/uv pip install -q --system-certs --python $(VENV)/bin/python onnx onnxruntime onnxscript openvino
	@$(VENV)/bin/uv pip uninstall -q --python $(VENV)/bin/python openvino-telemetry && touch $@

$(BUILD)/bench/sgemm: bench/sgemm.c bench/commands.h | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) $< -o $@ $(call package,--libs openblas)

$(BUILD)/bench/floor: bench/floor.c bench/commands.h | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) -O3 -march=native -ffp-contract=fast $< -o $@

# Later releases deprecate the calls that earlier ones need. The older kind of run path serves libllama's own needs too.
$(BUILD)/bench/llama-cpp: bench/llama_cpp.c bench/commands.h $(LLAMA_CPP_NATIVE)/include/llama.h
	@mkdir -p $(@D) && $(COMPILE) -Wno-deprecated-declarations -isystem $(LLAMA_CPP_NATIVE)/include $< -o $@ \
	  -L$(LLAMA_CPP_NATIVE)/lib -Wl,--disable-new-dtags,-rpath,$(abspath $(LLAMA_CPP_NATIVE))/lib -lllama

# The linter can read this peer only where its header is.
$(BUILD)/tidy/bench/llama_cpp.ok: LANGUAGE += -isystem $(LLAMA_CPP_NATIVE)/include
UNREADABLE_C_FILES := $(if $(LLAMA_CPP_NATIVE),,bench/llama_cpp.c)
