.PHONY: lint format lint-format lint-lua lint-definitions lint-python lint-layers lint-tools

C_FILES := $(shell find src spec bench examples -name '*.[ch]' 2>/dev/null)
LUA_FILES := $(shell find lua ops src spec examples bench tools types -name '*.lua' -not -path 'spec/answers/*' 2>/dev/null)
PYTHON_FILES := $(shell find src bench tools examples spec -name '*.py' -o -name '*.pyi' 2>/dev/null)
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter-out $(UNREADABLE_C_FILES),$(filter %.c,$(C_FILES))))

# Debian has no package of StyLua or of the Lua language server. Any on the PATH is used, and else conda-forge's.
LINT_TOOLS ?= $(BUILD)/lint-tools
LINT_VENV ?= $(BUILD)/lint-venv
lint format: export PATH := $(PATH):$(abspath $(LINT_TOOLS))/bin
STYLUA = mkdir -p $(BUILD)/stylua && $(LUA) tools/stylua.lua $(1) stylua $(BUILD)/stylua $(LUA_FILES)

lint-tools: $(LINT_VENV)/ready
	@tools/packages.sh install build lint
	@if ! command -v stylua >/dev/null || ! command -v lua-language-server >/dev/null; then \
	  command -v micromamba >/dev/null || { echo "Install stylua and lua-language-server, or micromamba to fetch them."; exit 1; }; \
	  echo "Installing StyLua and the Lua language server in $(LINT_TOOLS)"; \
	  micromamba create -q -y -p $(abspath $(LINT_TOOLS)) -c conda-forge stylua=2.5 lua-language-server=3.17; \
	fi

$(LINT_VENV)/ready: tools/lint-requirements.txt
	@$(call make_venv,$(LINT_VENV),$<)

lint: lint-tools
	@$(MAKE) --keep-going lint-format lint-lua lint-definitions lint-python lint-layers $(TIDY_STAMPS)
	@echo "lint: clean"

format: lint-tools
	@clang-format -i $(C_FILES)
	@$(call STYLUA,write)
	@$(LINT_VENV)/bin/ruff format -q $(PYTHON_FILES)

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)
	@$(call STYLUA,check)

# A checker that fails on a file prints a traceback, skips the file, and exits with 0.
check_lua_types = mkdir -p $(BUILD) && lua-language-server --check=$(1) --checklevel=Warning --logpath=$(abspath $(BUILD))/$@ \
  > $(BUILD)/$@.txt 2>&1 && ! grep -q 'stack traceback' $(BUILD)/$@.txt \
  || { tr '\r' '\n' < $(BUILD)/$@.txt | grep -v '^[ >=]*[0-9/]* *\(\[.*\)\?$$'; exit 1; }

lint-lua:
	@luacheck -q --no-color $(LUA_FILES)
	@$(call check_lua_types,.)

# A user's project, in which the examples must pass against the definitions that are installed.
lint-definitions: $(BUILD)/types/tenon.lua
	@rm -rf $(BUILD)/project && mkdir -p $(BUILD)/project
	@cp -r $< ops/et_vk.lua examples/*.lua examples/resnet examples/llama $(BUILD)/project
	@$(call check_lua_types,$(BUILD)/project)

lint-python:
	@$(LINT_VENV)/bin/ruff check -q $(PYTHON_FILES)
	@$(LINT_VENV)/bin/ruff format -q --check $(PYTHON_FILES)
	@$(LINT_VENV)/bin/mypy --cache-dir=$(BUILD)/mypy --no-error-summary --ignore-missing-imports \
	  --disallow-untyped-defs --disallow-incomplete-defs $(filter-out spec/%,$(PYTHON_FILES))

# The objects show the calls between C files, which their includes do not.
lint-layers: $(LIBRARY_OBJECTS) $(CLI_OBJECTS)
	@$(LUA) tools/layers.lua $(filter src/%,$(C_FILES)) $(filter lua/% ops/%,$(LUA_FILES)) $^

$(BUILD)/tidy/src/python/%.ok: LANGUAGE += $(PYTHON_CFLAGS)

# Kernels are read as their widest build, which has the most code.
$(BUILD)/tidy/src/kernels/%.ok: LANGUAGE += $($(lastword $(ISAS))_FLAGS)

# These declare other libraries' functions again, on purpose.
$(BUILD)/tidy/spec/devices/abi.ok $(BUILD)/tidy/spec/support/other_system.ok: \
  TIDY_FLAGS := --checks=-readability-inconsistent-declaration-parameter-name

# For each function. The analyser's own default, 225000, looks deeper, but leaves CI too little time.
ANALYSER_STEPS ?= 40000

$(BUILD)/tidy/%.ok: %.c .clang-tidy $(filter %.h,$(C_FILES))
	@clang-tidy --quiet $(TIDY_FLAGS) $< -- $(LANGUAGE) -Isrc/include $(SEMANTICS) \
	  -Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_STEPS) 2>/dev/null
	@mkdir -p $(@D) && touch $@
