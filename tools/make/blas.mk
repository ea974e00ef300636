# How OpenBLAS is linked or left out, and the tests of both. See src/prims/linalg/blas_library.h.
.PHONY: test-blas run-blas-specs test-small run-small-specs

BLAS_WRAPPED := openblas_num_threads_env blas_thread_init blas_memory_alloc blas_memory_free gotoblas_dynamic_init getenv
BLAS_LIBS = $(if $(filter openblas,$(BLAS)),$(BLAS_ARCHIVE) $(BLAS_WRAPPED:%=-Wl,--wrap=%))
LIBRARIES = $(BLAS_LIBS) -Wl,--exclude-libs,$(notdir $(BLAS_ARCHIVE)),--as-needed $(SYSTEM_LIBRARIES)

$(BUILD)/objects/%.small.o: src/%.c Makefile | $(BUILD)/checked
	@echo "cc $< (for the small build)"
	@mkdir -p $(@D) && $(COMPILE) -DTN_SMALL_BUILD -c $< -o $@

# Few processors have nothing better than the baseline, so the small build optimises that for size.
$(BUILD)/objects/%.compact.o: src/%.c Makefile | $(BUILD)/checked
	@echo "cc $< (baseline, for size)"
	@mkdir -p $(@D) && $(COMPILE) $(if $(filter -O0,$(CFLAGS)),,-Os) -DTN_ISA=baseline $(baseline_FLAGS) -c $< -o $@

# The kernels for AVX-512 would add a quarter to the small build. It never chooses them, but their callers name them.
$(BUILD)/absent_kernels.c: $(KERNEL_SOURCES) | $(BUILD)/checked
	@sed -n 's/.*TN_THIS_BUILD(\([a-z0-9_]*\)) =.*/const char \1_avx512;/p' $^ > $@

# A change of BLAS must link everything again, even where the objects of both builds are there.
$(firstword $($(BLAS)_OBJECTS)): $(BUILD)/blas-$(BLAS)
$(BUILD)/blas-$(BLAS): | $(BUILD)/checked
	@rm -f $(BUILD)/blas-* && touch $@

BLAS_FLAVOURS := pthread openmp serial

test-blas:
	@tools/packages.sh install build test
	@apt-cache show libopenblas-serial-dev >/dev/null 2>&1 || $$([ $$(id -u) = 0 ] || echo sudo) apt-get update -qq
	@$(MAKE) run-blas-specs

# A package is unpacked, not installed, so that the system's choice of OpenBLAS stays as it is. The archive gets
# another name than the usual one, which the build must not rely on.
$(BUILD)/blas/%/flavour.a:
	@echo "unpack libopenblas-$*-dev"
	@rm -rf $(@D) && mkdir -p $(@D)/package
	@cd $(@D) && apt-get download -qq -o APT::Sandbox::User=root libopenblas-$*-dev && dpkg-deb -x *.deb package
	@cp -L $(@D)/package/usr/lib/*/openblas-$*/libopenblas.a $@ && rm -r $(@D)/package $(@D)/*.deb

$(BUILD)/blas/%/tenon: override BLAS_ARCHIVE = $(@D)/flavour.a
$(BUILD)/blas/%/tenon: $(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(BUILD)/blas/%/flavour.a
	@echo "link $@"
	@$(LINK_PROGRAM)

.SECONDARY: $(foreach name,flavour.a tenon,$(BLAS_FLAVOURS:%=$(BUILD)/blas/%/$(name)))

run-blas-specs: $(BLAS_FLAVOURS:%=run-blas-specs-%)

run-blas-specs-%: $(BUILD)/blas/%/tenon
	@echo "$*: $$($< -e 'print(tn.info().blas)')"
	@TENON_BUILD=$(<D) LUA_PATH_5_4='./?.lua;;' \
	  $< spec/support/busted.lua --output=spec/support/report.lua spec/exec/blas_spec.lua

test-small:
	@tools/packages.sh install build test
	@$(MAKE) run-small-specs

# What `make BLAS=none` gives, beside the default build and from its objects.
$(BUILD)/small/%: override BLAS = none
$(BUILD)/small/tenon: $(SHARED_OBJECTS) $(none_OBJECTS) $(CLI_OBJECTS)
	@echo "link $@"
	@mkdir -p $(@D) && $(LINK_PROGRAM)

run-small-specs: $(BUILD)/small/tenon
	@TENON_BUILD=$(<D) LUA_PATH_5_4='./?.lua;;' \
	  $< spec/support/busted.lua --output=spec/support/report.lua spec/install/small.lua
