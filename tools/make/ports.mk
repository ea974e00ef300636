# Builds for other systems from Debian on x86-64, and tests there. Each has a folder of its own under build/.
.PHONY: test-musl arm64 test-arm64 test-arm64-quick count-arm64

# Debian has no Lua or zlib for musl, so this compiles them. The compiler sees none of glibc's headers, and gets
# DLPack's by link.
MUSL := $(abspath $(BUILD))/musl
MUSL_CC ?= musl-gcc

$(MUSL)/lua/src/lua.h:
	@echo "unpack the source of Lua"
	@tools/debian_files.sh $(MUSL)/lua source lua5.4
	@ln -sfn $(dir $(DLPACK_HEADER)) $(@D)/dlpack

$(MUSL)/lua/src/liblua.a: $(MUSL)/lua/src/lua.h
	@$(MAKE) -s -C $(@D) --eval='%.o: %.c; $$(CC) $$(CFLAGS) -c $$<' a CC=$(call quote,$(MUSL_CC)) \
	  CFLAGS='-O2 -fPIC -DLUA_USE_LINUX' AR='$(AR) rc'

$(MUSL)/zlib/libz.so.1:
	@echo "unpack the source of zlib"
	@tools/debian_files.sh $(@D) source zlib
	@cd $(@D) && $(MUSL_CC) -O2 -w -shared -fPIC -o $(@F) $(addsuffix .c,adler32 crc32 deflate inffast inflate inftrees trees zutil)

test-musl:
	@BLAS=none tools/packages.sh install build musl
	@$(MAKE) -s $(MUSL)/lua/src/liblua.a $(MUSL)/zlib/libz.so.1
	@$(MAKE) $(BUILD)/musl/tenon run-host-tests BUILD=$(BUILD)/musl CC=$(call quote,$(MUSL_CC)) BLAS=none BLAS_CFLAGS= \
	  CPPFLAGS='-I$(MUSL)/lua/src -I$(MUSL)/zlib' LDFLAGS=-Wl,-rpath,$(MUSL)/zlib \
	  LUA_CFLAGS=-I$(MUSL)/lua/src LUA_ARCHIVE=$(MUSL)/lua/src/liblua.a

# The libraries for AArch64, and the C modules of busted, are unpacked from Debian's packages and not installed.
ARM64 := $(BUILD)/arm64
ARM64_CC ?= aarch64-linux-gnu-gcc
ARM64_ROOT := $(abspath $(BUILD))/arm64/root
ARM64_LIB := $(ARM64_ROOT)/usr/lib/aarch64-linux-gnu
ARM64_INCLUDE := $(ARM64_ROOT)/usr/include/aarch64-linux-gnu
ARM64_PACKAGES := liblua5.4-dev libopenblas-pthread-dev zlib1g libpng16-16 libjpeg62-turbo libjpeg62-turbo-dev \
  libedit2 libbsd0 libmd0 libtinfo6 lua-filesystem lua-system lua-term
ARM64_SETTINGS = BUILD=$(ARM64) CC=$(call quote,$(ARM64_CC)) OBJCOPY=aarch64-linux-gnu-objcopy AR=aarch64-linux-gnu-ar \
  CPPFLAGS='-isystem $(ARM64_INCLUDE)' LUA_CFLAGS=-I$(ARM64_ROOT)/usr/include/lua5.4 LUA_ARCHIVE=$(ARM64_LIB)/liblua5.4.a \
  BLAS_CFLAGS=-I$(ARM64_INCLUDE)/openblas-pthread BLAS_ARCHIVE=$(ARM64_LIB)/openblas-pthread/libopenblas.a

$(ARM64_ROOT)/ready:
	@echo "unpack Debian's libraries for AArch64"
	@tools/debian_files.sh $(@D) arm64 $(ARM64_PACKAGES)
	@touch $@

# It stands in for the program, so that the specs can start that as they do any other.
$(ARM64)/emulated/tenon: tools/make/ports.mk
	@mkdir -p $(@D) && ln -sfn ../spec $(@D)/spec
	@printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="%s" "%s" "$$@"\n' \
	  $(ARM64_LIB):$(ARM64_ROOT)/lib/aarch64-linux-gnu $(abspath $(ARM64))/tenon > $@ && chmod +x $@

arm64:
	@tools/packages.sh install build test arm64
	@$(MAKE) -s $(ARM64_ROOT)/ready $(ARM64)/emulated/tenon
	@$(MAKE) -s $(ARM64_SETTINGS) all $(SPEC_MODULES:$(BUILD)/%=$(ARM64)/%)

# The specs that are tagged #unemulated need what the emulator of one process lacks, such as limits of its own, a
# preloaded library, or the C library's modules for other encodings.
test-arm64: arm64
	@TENON_BUILD=$(ARM64)/emulated TENON_CACHE_DIR=$(ARM64)/kernel-cache TENON_CC=$(lastword $(ARM64_CC)) \
	  LUA_CPATH_5_4='$(ARM64)/?.so;$(ARM64)/spec/?.so;$(ARM64_LIB)/lua/5.4/?.so' LUA_PATH_5_4='./?.lua;;' \
	  $(ARM64)/emulated/tenon spec/support/busted.lua --output=spec/support/report.lua --exclude-tags=unemulated $(SPECS)

# The emitter and the NEON kernels, in a build that is barely optimised because compiling takes most of the time.
QUICK_ARM64_SPECS := $(patsubst %,spec/%_spec.lua,compiler/targets compiler/random_kernels ops/accuracy ops/int4 \
  formats/exported tensor/numbers)

test-arm64-quick:
	@TENON_KERNEL_SEEDS=40 $(MAKE) test-arm64 ARM64=$(ARM64)-quick SPECS='$(QUICK_ARM64_SPECS)' \
	  CFLAGS=-O0 KERNEL_CFLAGS=-Og baseline_FLAGS=-O0

$(ARM64)/instruction_counter.so: bench/instruction_counter.c
	@mkdir -p $(@D) && $(CC) $(CFLAGS) $(WARNINGS) -shared -fPIC $< -o $@

count-arm64: arm64 $(ARM64)/instruction_counter.so
	@$(LUA) bench/instructions.lua $(ARM64)/emulated/tenon $(ARM64)/instruction_counter.so
