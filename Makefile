# make          build build/tenon and the Lua module build/tenon.so
# make BLAS=none  build them without OpenBLAS, at a seventh of the size
# make install  build the C libraries too, and install everything under PREFIX (make uninstall takes it away)
# make dist     write a source archive (make test-install builds and installs from it)
# make demo     define an op in Lua and show it at work
# make test     run the specs, on each instruction set, and the C tests
# make test-avx512  test the AVX-512 kernels through SIMDe, on a processor that has only AVX2
# make test-blas  test with each of Debian's builds of OpenBLAS, which it downloads but does not install
# make test-small  test the build without OpenBLAS (make test-musl: on musl)
# make test-arm64  build for AArch64 and run the specs in an emulator (make test-arm64-quick: a part of them)
# make sanitize run them under AddressSanitizer and UndefinedBehaviorSanitizer (make sanitize-threads: ThreadSanitizer)
# make python   build the Python package for use in place (make test-python tests it with the real frameworks)
# make wheel    write a manylinux wheel that needs no Lua or OpenBLAS (make test-wheel installs and runs it)
# make test-opencl  run the tests of devices on PoCL (make test-cuda and make bench-cuda need a GPU)
# make fuzz     fuzz the parsers under the same sanitizers, for SECONDS each
# make lint     check formatting, style, types and layering (make format mends the first)
# make bench    measure against NumPy, PyTorch, JAX and llama.cpp
# make docs     write the op reference from the registry
# make resnet   download a pretrained ResNet-18 and classify a photograph
# make sentences  export a pretrained sentence encoder, and run it from C (make check-pretrained compares three models)
# make llama    download a small language model and chat with it
#
# From `make demo` down, they install the packages that they need and lack, and say so.

MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),--jobs=$(shell nproc)) --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all libraries demo docs test sanitize clean

BUILD ?= build
LUA ?= lua5.4
CFLAGS ?= -O2 -g
KERNEL_CFLAGS ?= -O3
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/^.define TENON_VERSION "\(.*\)"/\1/p' src/include/tenon.h)
SONAME := libtenon.so.$(firstword $(subst ., ,$(VERSION)))

package = $(shell pkg-config $(1) 2>/dev/null)
LUA_CFLAGS := $(call package,--cflags lua5.4)
LUA_LIBS := $(call package,--libs lua5.4)
LUA_ARCHIVE ?= -l:liblua5.4.a
# Other software sets BLAS in the environment too, to a path.
BLAS := $(if $(filter none,$(BLAS)),none,openblas)
DLPACK_HEADER = $(shell $(CC) $(CPPFLAGS) -M -include dlpack/dlpack.h -xc /dev/null | grep -o '[^ ]*/dlpack.h')
BLAS_CFLAGS := $(call package,--cflags openblas)
BLAS_ARCHIVE ?= $(call package,--variable=libdir openblas)/libopenblas.a

# Results must not depend on what the compiler chose to contract, and integers wrap.
SEMANTICS := -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -fno-strict-aliasing
WARNINGS := -Wall -Wextra -Wshadow -Wno-unused-parameter
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -Isrc $(patsubst -I%,-isystem %,$(LUA_CFLAGS) $(BLAS_CFLAGS)) -fopenmp-simd
COMPILE = $(CC) $(CPPFLAGS) $(LANGUAGE) $(SEMANTICS) $(WARNINGS) -fPIC -fvisibility=hidden -pthread -MMD -MP $(CFLAGS)

SYSTEM_LIBRARIES := -lm -pthread

# All that the libraries export.
PUBLIC_SYMBOLS := tenon_* luaopen_tenon

# A shared Tenon is never unloaded, because the tensors that it exports may outlive a state. It calls its own
# functions, even in a process that holds a second Tenon.
LINK_SHARED = $(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,nodelete,-Bsymbolic-functions,--version-script=$(BUILD)/exports.map

# src/core/isa_list.h has the instruction sets that this compiler builds for, and the flags of each.
expand_isa_macro = $(shell echo '$(1)' | $(CC) -E -P -imacros src/core/isa_list.h - 2>/dev/null | tr -d '"')
ISAS := $(strip $(call expand_isa_macro,TN_ISA_NAMES))
$(foreach isa,$(ISAS),$(eval $(isa)_FLAGS := $(call expand_isa_macro,TN_FLAGS_$(isa))))

KERNEL_SOURCES := $(wildcard src/kernels/*.c src/kernels/*/*.c)
OTHER_EMITTERS := $(filter-out $(subst aarch64,arm64,$(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))),x86_64 arm64)
LIBRARY_SOURCES := $(filter-out src/kernels/% src/cli/% src/python/% $(foreach name,$(OTHER_EMITTERS),src/compiler/$(name)/%), \
  $(sort $(shell find src -name '*.c')))
LUA_SOURCES := $(sort $(shell find lua ops -name '*.lua'))
# Generated code starts with the text of the headers, and the last file heads the definitions for editors.
EMBEDDED_TEXTS := $(patsubst %,src/kernels/%.h,lane functions scalar narrow_float) types/tn.cats
# The system's dkjson is compiled in, so that a host needs no Lua module.
DKJSON := $(shell $(LUA) -e "io.write(package.searchpath('dkjson', package.path) or '')" 2>/dev/null)

# A setting such as avx2_BUILD names another build, from which that set's kernels are taken.
kernels_for = $(KERNEL_SOURCES:src/%.c=$(or $($(1)_BUILD),$(BUILD))/objects/%.$(1).o)

# The builds with and without OpenBLAS share every object but these.
openblas_OBJECTS := $(patsubst %,$(BUILD)/objects/prims/linalg/%.o,blas_library blas_buffers blas_products lapack) \
  $(foreach isa,$(filter baseline avx512,$(ISAS)),$(call kernels_for,$(isa))) \
  $(patsubst %,$(BUILD)/objects/%.o,core/isa sources)
none_OBJECTS := $(patsubst %,$(BUILD)/objects/prims/linalg/%.o,blas_absent lapack.small) \
  $(call kernels_for,$(if $(word 2,$(ISAS)),compact,baseline)) \
  $(patsubst %,$(BUILD)/objects/%.o,core/isa.small absent_kernels small_sources)
SHARED_OBJECTS := $(filter-out $(openblas_OBJECTS) $(none_OBJECTS), \
  $(foreach isa,$(ISAS),$(call kernels_for,$(isa))) $(LIBRARY_SOURCES:src/%.c=$(BUILD)/objects/%.o))
LIBRARY_OBJECTS := $(SHARED_OBJECTS) $(or $($(BLAS)_OBJECTS),$(error BLAS must be openblas or none, not '$(BLAS)'))
CLI_OBJECTS := $(patsubst src/%.c,$(BUILD)/objects/%.o,$(wildcard src/cli/*.c)) $(BUILD)/objects/cli_sources.o

all: $(BUILD)/tenon $(BUILD)/tenon.so

# The program carries its own Lua, which starts and calls faster, and exports it for C modules.
LINK_PROGRAM = $(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
  -Wl,--export-dynamic,--whole-archive $(LUA_ARCHIVE) -Wl,--no-whole-archive $(LIBRARIES)

$(BUILD)/tenon: $(LIBRARY_OBJECTS) $(CLI_OBJECTS)
	@echo "link $@"
	@$(LINK_PROGRAM)

# The module takes Lua from its host.
$(BUILD)/tenon.so: $(LIBRARY_OBJECTS) $(BUILD)/exports.map
	@echo "link $@"
	@$(LINK_SHARED) -o $@ $(LIBRARY_OBJECTS) $(LIBRARIES)

libraries: $(BUILD)/libtenon.so $(BUILD)/libtenon.a

# A host that exports a Lua of its own comes first in the loader's search, so the system's then goes unused.
$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) $(BUILD)/exports.map
	@echo "link $@"
	@$(LINK_SHARED) -Wl,-soname,$(SONAME) -o $@ $(LIBRARY_OBJECTS) $(LUA_LIBS) $(LIBRARIES)

$(BUILD)/libtenon.so: $(BUILD)/$(SONAME)
	@ln -sf $(SONAME) $@

# The archive is one object, with OpenBLAS inside and every other name made local, so nothing clashes with the host's.
$(BUILD)/libtenon.a: $(LIBRARY_OBJECTS)
	@echo "link $@"
	@$(CC) -r -nostdlib -Wl,-d,--force-group-allocation -o $(BUILD)/tenon.o $^ $(BLAS_LIBS)
	@$(OBJCOPY) --wildcard $(PUBLIC_SYMBOLS:%='--keep-global-symbol=%') $(BUILD)/tenon.o
	@rm -f $@ && $(AR) rcsD $@ $(BUILD)/tenon.o && rm $(BUILD)/tenon.o

$(BUILD)/exports.map: Makefile | $(BUILD)/checked
	@echo '{ global: $(PUBLIC_SYMBOLS:%=%;) PyInit_*; local: *; };' > $@

$(BUILD)/objects/%.o: src/%.c Makefile | $(BUILD)/checked
	@echo "cc $<"
	@mkdir -p $(@D) && $(COMPILE) -c $< -o $@

define kernel_rule
$(BUILD)/objects/%.$(1).o: src/%.c Makefile | $(BUILD)/checked
	@echo "cc $$< ($(1))"
	@mkdir -p $$(@D) && $$(COMPILE) $$(KERNEL_CFLAGS) -DTN_ISA=$(1) $$($(1)_FLAGS) -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call kernel_rule,$(isa))))

# A loop of a few instructions runs at half speed if it straddles a cache line.
$(foreach name,cast elementwise move reduce,$(BUILD)/objects/kernels/$(name).%.o): KERNEL_CFLAGS += -falign-loops=64

# The folders are prerequisites so that removing a file counts as a change.
$(BUILD)/op_index.lua: tools/index_ops.lua $(LUA_SOURCES) $(sort $(dir $(LUA_SOURCES))) | $(BUILD)/checked
	@$(LUA) tools/index_ops.lua $(filter ops/prims/%,$(LUA_SOURCES)) $(filter ops/aten/%,$(LUA_SOURCES)) \
	  $(wildcard ops/*.lua) > $@

$(BUILD)/sources.c $(BUILD)/small_sources.c: tools/embed.lua tools/lz77.lua $(BUILD)/op_index.lua $(EMBEDDED_TEXTS) $(DKJSON)
	@$(LUA) tools/embed.lua $(if $(filter small%,$(@F)),--packed) tn_sources \
	  $(LUA_SOURCES) $(BUILD)/op_index.lua $(EMBEDDED_TEXTS) dkjson=$(DKJSON) > $@

$(BUILD)/cli_sources.c: tools/embed.lua src/cli/main.lua | $(BUILD)/checked
	@$(LUA) tools/embed.lua tn_cli_sources src/cli/main.lua > $@

$(BUILD)/objects/%.o: $(BUILD)/%.c
	@mkdir -p $(@D) && $(COMPILE) -c $< -o $@

# A codec or line editing is left out while its header is missing, so installing that must count as a change.
CODEC_STAMP := $(BUILD)/codecs$(subst $() ,,$(foreach name,zlib libpng libjpeg libedit,-$(call package,--modversion $(name))))
$(patsubst %,$(BUILD)/objects/formats/%.o,deflate png jpeg) $(BUILD)/objects/repl/editor.o: $(CODEC_STAMP)
$(CODEC_STAMP): | $(BUILD)/checked
	@rm -f $(BUILD)/codecs-* && touch $@

$(BUILD)/checked:
	@BLAS=$(BLAS) tools/packages.sh check build
	@mkdir -p $(@D) && touch $@

-include $(patsubst %.o,%.d,$(SHARED_OBJECTS) $(openblas_OBJECTS) $(none_OBJECTS)) $(CLI_OBJECTS:.o=.d)

# These run make again, because the flags above depend on the packages that they install.
demo:
	@tools/packages.sh install build
	@$(MAKE) all
	@$(BUILD)/tenon examples/demo.lua

test:
	@tools/packages.sh install build test
	@$(MAKE) run-specs run-host-tests run-install-specs

docs: all
	@$(BUILD)/tenon tools/op_reference.lua > docs/ops.md

include $(patsubst %,tools/make/%.mk,blas install test devices fuzz bench lint python resnet llama exported answers ports wheel)

clean:
	rm -rf $(BUILD)
