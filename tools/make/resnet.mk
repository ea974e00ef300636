# Downloads a pretrained ResNet-18, and classifies a photograph with it: a sample, or `make resnet PHOTO=dog.jpg`.
.PHONY: resnet

RESNET := $(BUILD)/resnet18

resnet: export PHOTO ?= $(RESNET)/sample.png
resnet: $(RESNET)/sample.safetensors
	@tools/packages.sh install build
	@$(MAKE) all
	@$(BUILD)/tenon examples/resnet.lua "$$PHOTO" $(RESNET)

$(RESNET)/model.safetensors: | $(VENV)/ready
	@echo "download timm/resnet18.a1_in1k (47 MB) from huggingface.co"
	@$(VENV)/bin/python tools/prepare_resnet.py download $(RESNET)

$(RESNET)/sample.safetensors: $(RESNET)/model.safetensors tools/prepare_resnet.py | $(VENV)/ready
	@echo "prepare $@"
	@$(VENV)/bin/python tools/prepare_resnet.py sample $(RESNET)
