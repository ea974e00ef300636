# Python is needed only for the peers that Tenon is measured and checked against, and for the linters.
.PHONY: bench

VENV ?= $(BUILD)/venv

make_venv = tools/packages.sh install python && echo "Installing the Python packages of $(2) in $(1)" && \
  python3 -m venv $(1) && $(1)/bin/pip install -q -r $(2) && touch $(1)/ready

$(VENV)/ready: tools/requirements.txt
	@$(call make_venv,$(VENV),$<)

# `make bench ROWS='casts matmul'` runs some groups of rows, and ROWS=sweep every family of ops.
bench: $(VENV)/ready $(BUILD)/resnet18/model.safetensors
	@tools/packages.sh install build
	@$(MAKE) all $(BUILD)/bench/sgemm
	@$(VENV)/bin/python bench/run.py --build $(BUILD) $(ROWS)

$(BUILD)/bench/sgemm: bench/sgemm.c | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) $< -o $@ $(call package,--libs openblas)
