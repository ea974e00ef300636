# Builds for other systems from Debian on x86-64, and tests there. Each has a folder of its own under build/.
.PHONY: test-musl

# Debian has no Lua for musl, so this compiles one. The compiler sees none of glibc's headers, and gets DLPack's by link.
MUSL := $(abspath $(BUILD))/musl
MUSL_CC ?= musl-gcc

$(MUSL)/lua/src/lua.h:
	@echo "unpack the source of Lua"
	@tools/debian_files.sh $(MUSL)/lua source lua5.4
	@ln -sfn $(dir $(DLPACK_HEADER)) $(@D)/dlpack

$(MUSL)/lua/src/liblua.a: $(MUSL)/lua/src/lua.h
	@$(MAKE) -s -C $(@D) --eval='%.o: %.c; $$(CC) $$(CFLAGS) -c $$<' a CC=$(call quote,$(MUSL_CC)) \
	  CFLAGS='-O2 -fPIC -DLUA_USE_LINUX' AR='$(AR) rc'

test-musl:
	@BLAS=none tools/packages.sh install build musl
	@$(MAKE) $(MUSL)/lua/src/liblua.a
	@$(MAKE) $(BUILD)/musl/tenon run-host-tests BUILD=$(BUILD)/musl CC=$(call quote,$(MUSL_CC)) BLAS=none BLAS_CFLAGS= \
	  CPPFLAGS=-I$(MUSL)/lua/src LUA_CFLAGS=-I$(MUSL)/lua/src LUA_ARCHIVE=$(MUSL)/lua/src/liblua.a
