# The specs run in a stock Lua against the module, and start the program where they test it.
.PHONY: run-specs $(ISAS:%=run-specs-%) run-host-tests sanitize-threads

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

# The C tests stand in for every call of these in the library. `HOST_TESTS=prepared` runs some of them.
COUNTED := malloc calloc realloc aligned_alloc free mmap pthread_mutex_lock pthread_create clock_gettime
HOST_TEST_OBJECTS := $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard spec/host/*.c))
-include $(HOST_TEST_OBJECTS:.o=.d)

$(BUILD)/objects/spec/%.o: spec/%.c Makefile | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) -c $< -o $@

$(BUILD)/host-tests: $(HOST_TEST_OBJECTS) $(LIBRARY_OBJECTS)
	@echo "link $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COUNTED:%=-Wl,--wrap=%) -l:liblua5.4.a $(LIBRARIES)

run-host-tests: $(BUILD)/host-tests
	@$< $(HOST_TESTS)

# Instrumented kernels are slow to compile, so those that this processor will not run are left plain.
UNUSED_KERNELS = $(if $(shell grep -slw avx2 /proc/cpuinfo),baseline_FLAGS='-O0 -fno-sanitize=all')
sanitized = BUILD=$(BUILD)/$(1) KERNEL_CFLAGS= $(UNUSED_KERNELS) \
  CFLAGS='-O1 -g1 -fno-omit-frame-pointer -fsanitize=$(2) -fno-sanitize-recover=all'

# With SPECS, it runs only those.
sanitize:
	@tools/packages.sh install build test
	@$(MAKE) run-specs-$(lastword $(ISAS)) $(if $(filter spec,$(SPECS)),run-host-tests) \
	  $(call sanitized,sanitize,address$(COMMA)undefined) SPEC_RUNNER=$(BUILD)/sanitize/tenon

COMMA := ,

sanitize-threads:
	@tools/packages.sh install build
	@TSAN_OPTIONS=halt_on_error=1 $(MAKE) run-host-tests HOST_TESTS=thread $(call sanitized,sanitize-threads,thread)
