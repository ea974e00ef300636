# The specs run in a stock Lua against the module, and start the program where they test it.
.PHONY: run-specs $(ISAS:%=run-specs-%)

SPEC_MODULES := $(patsubst spec/support/%.c,$(BUILD)/spec/%.so,$(wildcard spec/support/*.c))
SPECS ?= spec
SPEC_RUNNER ?= $(LUA)
SPEC_ENVIRONMENT = TENON_BUILD=$(BUILD) TENON_CACHE_DIR=$(BUILD)/kernel-cache LUA_CPATH_5_4='$(BUILD)/?.so;$(BUILD)/spec/?.so;;' LUA_PATH_5_4='./?.lua;;'

$(BUILD)/spec/%.so: spec/support/%.c Makefile | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) -fvisibility=default -shared $< -o $@

run-specs: $(ISAS:%=run-specs-%)

# TENON_ISA is left empty for the last, so that a processor without it runs the best that it has.
$(ISAS:%=run-specs-%): run-specs-%: all $(SPEC_MODULES)
	@$(SPEC_ENVIRONMENT) TENON_ISA=$(filter baseline,$*) \
	  $(SPEC_RUNNER) spec/support/busted.lua --output=spec/support/report.lua $(SPECS)

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

sanitize:
	@tools/packages.sh install build test
	@$(MAKE) run-specs-$(lastword $(ISAS)) BUILD=$(BUILD)/sanitize KERNEL_CFLAGS= \
	  CFLAGS='-O1 -g -fno-omit-frame-pointer $(SANITIZERS)' SPEC_RUNNER=$(BUILD)/sanitize/tenon
