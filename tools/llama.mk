# Downloads a small Llama, and chats with it. `make llama OPTIONS='--precision float32'` passes options on.
.PHONY: llama llama-model

LLAMA_NAME := HuggingFaceTB/SmolLM2-135M-Instruct
LLAMA := $(BUILD)/smollm2

llama: llama-model
	@tools/packages.sh install build
	@$(MAKE) all
	@$(BUILD)/tenon examples/llama/main.lua $(LLAMA) $(OPTIONS)

llama-model: $(addprefix $(LLAMA)/,config.json tokenizer.json tokenizer_config.json model.safetensors)

test-python: llama-model

# A file gets its name only once it is whole.
$(LLAMA)/%: | $(LLAMA)
	@curl --fail --silent --show-error --location --retry 3 --output $@.part \
	  https://huggingface.co/$(LLAMA_NAME)/resolve/main/$*
	@mv $@.part $@

$(LLAMA):
	@tools/packages.sh install download
	@echo "download $(LLAMA_NAME) (271 MB) from huggingface.co"
	@mkdir -p $@
