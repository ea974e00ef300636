# The specs run in a stock Lua against the module, and start the program where they test it.
.PHONY: run-specs $(ISAS:%=run-specs-%) test-avx512 run-host-tests unused-kernels sanitize-threads

SPEC_MODULES := $(patsubst spec/support/%.c,$(BUILD)/spec/%.so,$(wildcard spec/support/*.c))
SPECS ?= spec
SPEC_RUNNER ?= $(LUA)
SPEC_ENVIRONMENT = TENON_BUILD=$(BUILD) TENON_CACHE_DIR=$(BUILD)/kernel-cache LUA_CPATH_5_4='$(BUILD)/?.so;$(BUILD)/spec/?.so;;' LUA_PATH_5_4='./?.lua;;'

$(BUILD)/spec/%.so: spec/support/%.c Makefile | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) -fvisibility=default -shared $< -o $@

# The sets that this processor has, from the least capable to the most. They are looked up on first use.
find_isas = $(shell mkdir -p $(BUILD) && $(CC) -Isrc tools/isas.c -o $(BUILD)/isas && $(BUILD)/isas)
PROCESSOR_ISAS = $(eval PROCESSOR_ISAS := $(find_isas))$(PROCESSOR_ISAS)
BEST_ISA = $(lastword $(PROCESSOR_ISAS))

# The best set runs every spec. The others run those that depend on the set, unless SPECS names some.
KERNEL_SPECS := spec/ops spec/exec spec/tensor spec/compiler spec/transforms/random_programs_spec.lua
specs_for = $(if $(filter spec,$(SPECS)),$(if $(filter $(1),$(BEST_ISA)),spec,$(KERNEL_SPECS)),$(SPECS))

run-specs: $(ISAS:%=run-specs-%)

$(ISAS:%=run-specs-%): run-specs-%: all $(SPEC_MODULES)
	@$(if $(filter $*,$(PROCESSOR_ISAS)),$(SPEC_ENVIRONMENT) TENON_ISA=$* $(SPEC_RUNNER) spec/support/busted.lua \
	  --output=spec/support/report.lua $(call specs_for,$*),echo "$*: not run, since this processor lacks it")

# The AVX-512 kernels take the place of those for AVX2. This does not reach the machine code of compiled loops.
test-avx512:
	@tools/packages.sh install build test simde
	@$(MAKE) -s $(BUILD)/checked $(call kernels_for,baseline) $(call kernels_for,avx512)
	@$(MAKE) -s run-specs-avx2 BUILD=$(BUILD)/simde baseline_BUILD=$(BUILD) avx512_BUILD=$(BUILD) CFLAGS=-O1 KERNEL_CFLAGS= \
	  avx2_FLAGS='$(avx2_FLAGS) -Wno-psabi -include spec/support/emulated_avx512.h' \
	  SPECS='$(if $(filter spec,$(SPECS)),spec/ops spec/exec spec/tensor,$(SPECS))'

# The C tests stand in for every call of these in the library. `HOST_TESTS=prepared` runs some of them.
COUNTED := malloc calloc realloc aligned_alloc free mmap pthread_mutex_lock pthread_create clock_gettime
HOST_TEST_OBJECTS := $(patsubst %.c,$(BUILD)/objects/%.o,$(wildcard spec/host/*.c))
-include $(HOST_TEST_OBJECTS:.o=.d)

$(BUILD)/objects/spec/%.o: spec/%.c Makefile | $(BUILD)/checked
	@mkdir -p $(@D) && $(COMPILE) -c $< -o $@

$(BUILD)/host-tests: $(HOST_TEST_OBJECTS) $(LIBRARY_OBJECTS)
	@echo "link $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COUNTED:%=-Wl,--wrap=%) $(LUA_ARCHIVE) $(LIBRARIES)

run-host-tests: $(BUILD)/host-tests
	@$< $(HOST_TESTS)

# Instrumented kernels are slow to compile. So those that this processor will not run come from the plain build, and
# the others leave null pointers and the bounds of objects to AddressSanitizer.
UNUSED_ISAS = $(filter-out $(BEST_ISA),$(ISAS))
sanitized = BUILD=$(BUILD)/$(1) $(UNUSED_ISAS:%=%_BUILD=$(BUILD)) KERNEL_CFLAGS=-fno-sanitize=null,object-size \
  CFLAGS='-O1 -g1 -fno-omit-frame-pointer -fsanitize=$(2) -fno-sanitize-recover=all'

unused-kernels:
	@tools/packages.sh install build
	@$(MAKE) -s $(BUILD)/checked $(foreach isa,$(UNUSED_ISAS),$(call kernels_for,$(isa)))

# With SPECS, it runs only those.
sanitize: export LSAN_OPTIONS = suppressions='$(abspath spec/support/foreign_leaks.txt)':print_suppressions=0
sanitize: unused-kernels
	@tools/packages.sh install test
	@$(MAKE) run-specs-$(BEST_ISA) $(if $(filter spec,$(SPECS)),run-host-tests) \
	  $(call sanitized,sanitize,address$(COMMA)undefined) SPEC_RUNNER=$(BUILD)/sanitize/tenon

COMMA := ,

sanitize-threads: unused-kernels
	@TSAN_OPTIONS=halt_on_error=1 $(MAKE) run-host-tests HOST_TESTS=thread $(call sanitized,sanitize-threads,thread)
