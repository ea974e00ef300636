# Runs each target of spec/fuzz under libFuzzer and the sanitizers. `make fuzz SECONDS=60 TARGETS=csv` runs less.
.PHONY: fuzz run-fuzzers

SECONDS ?= 600
TARGETS ?= schemas slices headers csv kernels verifier programs exported

# Clang would warn of each loop that the sanitizers keep it from vectorising.
fuzz: unused-kernels
	@tools/packages.sh install fuzz
	@$(MAKE) run-fuzzers CC=clang $(call sanitized,fuzz,address$(COMMA)undefined) \
	  COVERAGE_CFLAGS=-fsanitize=fuzzer-no-link WARNINGS='$(WARNINGS) -Wno-pass-failed'

$(BUILD)/objects/formats/%.o $(BUILD)/objects/compiler/%.o: COMPILE += $(COVERAGE_CFLAGS)

$(BUILD)/fuzzer: $(BUILD)/objects/spec/fuzz/driver.o $(LIBRARY_OBJECTS)
	@echo "link $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer -o $@ $^ $(LUA_LIBS) $(LIBRARIES)

run-fuzzers: $(TARGETS:%=run-fuzzer-%)

# The corpus grows from run to run. An input that fails is kept beside it; `FUZZ_TARGET=csv fuzzer FILE` replays one.
# Leaks are looked for only at the end, since nearly every input leaves garbage that Lua collects later.
run-fuzzer-%: $(BUILD)/fuzzer
	@mkdir -p $(BUILD)/corpus/$*
	@FUZZ_TARGET=$* FUZZ_CORPUS=$(BUILD)/corpus/$* $< $(BUILD)/corpus/$* -dict=$(BUILD)/corpus/$*.dict \
	  -max_total_time=$(SECONDS) -timeout=10 -detect_leaks=0 -max_len=2048 -artifact_prefix=$(BUILD)/$*- > $(BUILD)/$*.log 2>&1 \
	  || { tail -n 40 $(BUILD)/$*.log; exit 1; }
	@echo "$*: $$(grep '^Done' $(BUILD)/$*.log)"
