# Downloads a small Llama, and chats with it. `make llama OPTIONS='--precision float32'` passes options on.
.PHONY: llama llama-model llama-model-if-reachable

LLAMA_NAME := HuggingFaceTB/SmolLM2-135M-Instruct
LLAMA := $(BUILD)/smollm2

llama: llama-model
	@tools/packages.sh install build
	@$(MAKE) all
	@$(BUILD)/tenon examples/llama/main.lua $(LLAMA) $(OPTIONS)

llama-model: $(addprefix $(LLAMA)/,config.json tokenizer.json tokenizer_config.json model.safetensors)

# The tests on random models need no download, so they still run while the hub cannot be reached.
test-python: llama-model-if-reachable
llama-model-if-reachable:
	@$(MAKE) llama-model || echo "$(LLAMA_NAME) could not be downloaded, so its tests will be skipped"

# A file gets its name only once it is whole.
$(LLAMA)/%: | $(LLAMA)
	@curl --fail --silent --show-error --location --retry 3 --connect-timeout 30 --speed-time 60 --output $@.part \
	  https://huggingface.co/$(LLAMA_NAME)/resolve/main/$*
	@mv $@.part $@

$(LLAMA):
	@tools/packages.sh install download
	@echo "download $(LLAMA_NAME) (271 MB) from huggingface.co"
	@mkdir -p $@
