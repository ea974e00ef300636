# Exported PyTorch programs: the example in C, a check of pretrained models, and the samples that the specs load.
.PHONY: sentences check-pretrained exported-samples

MINILM := $(BUILD)/minilm

sentences: $(MINILM)/ready
	@tools/packages.sh install build
	@$(MAKE) $(BUILD)/sentences
	@$(BUILD)/sentences examples/sentences/embed.lua $(MINILM) \
	  'A man is playing the guitar.' 'Someone strums an instrument.' 'The stock market fell on Monday.'

check-pretrained: $(MINILM)/ready
	@tools/packages.sh install build
	@$(MAKE) all $(BUILD)/sentences
	@echo "download microsoft/resnet-50 (103 MB) and openai/whisper-tiny (151 MB) from huggingface.co, unless cached"
	@$(VENV)/bin/python tools/check_pretrained.py $(BUILD)

exported-samples: $(VENV)/ready
	@$(VENV)/bin/python tools/export_samples.py spec/formats/exported

$(MINILM)/ready: examples/sentences/export.py | $(VENV)/ready
	@echo "download sentence-transformers/all-MiniLM-L6-v2 (91 MB) from huggingface.co, and export it"
	@$(VENV)/bin/python $< $(MINILM) && touch $@

$(BUILD)/sentences: examples/sentences/main.c $(BUILD)/libtenon.so
	@echo "link $@"
	@$(COMPILE) -Isrc/include $< -o $@ -L$(BUILD) -Wl,-rpath,'$$ORIGIN' -ltenon
