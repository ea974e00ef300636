# Installing, the source archive, and the specs of both.
.PHONY: install uninstall dist test-install run-install-specs

PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
INCLUDEDIR = $(PREFIX)/include
LIBDIR = $(PREFIX)/lib
DATADIR = $(PREFIX)/share
LUA_CMODDIR = $(LIBDIR)/lua/5.4
# Where programs that are linked through tenon.pc look for the library. The loader needs no help under /usr.
RPATH = $(if $(subst /usr,,$(PREFIX)),$(LIBDIR))
STRIP ?= strip

# All that is installed, as kind:source:destination. A destination starts with the name of a folder above.
# tools/install.sh describes the kinds.
INSTALLED += \
  binary:$(BUILD)/tenon:BINDIR/tenon \
  binary:$(BUILD)/tenon.so:LUA_CMODDIR/tenon.so \
  binary:$(BUILD)/$(SONAME):LIBDIR/$(SONAME) \
  link:$(SONAME):LIBDIR/libtenon.so \
  archive:$(BUILD)/libtenon.a:LIBDIR/libtenon.a \
  pkg-config:tenon:LIBDIR/pkgconfig/tenon.pc \
  cmake:tools/cmake/TenonConfig.cmake:LIBDIR/cmake/tenon/TenonConfig.cmake \
  cmake:tools/cmake/TenonConfigVersion.cmake:LIBDIR/cmake/tenon/TenonConfigVersion.cmake \
  text:src/include/tenon.h:INCLUDEDIR/tenon.h \
  text:$(BUILD)/types/tenon.lua:DATADIR/tenon/types/tenon.lua \
  text:LICENSE:DATADIR/doc/tenon/LICENSE

quote = '$(subst ','\'',$(1))'
INSTALL_SETTINGS := DESTDIR PREFIX BINDIR INCLUDEDIR LIBDIR DATADIR LUA_CMODDIR RPATH STRIP VERSION SONAME \
  SYSTEM_LIBRARIES

install: all libraries $(BUILD)/types/tenon.lua

$(BUILD)/types/tenon.lua: $(BUILD)/tenon
	@mkdir -p $(@D) && $< --types > $@

install uninstall:
	@$(foreach name,$(INSTALL_SETTINGS),$(name)=$(call quote,$($(name)))) tools/install.sh $@ $(INSTALLED)

dist:
	@tools/dist.sh tenon-$(VERSION) $(BUILD)

# These specs run make as a user would, so they take no settings from this one. They are not named *_spec.lua, because
# once is enough for all instruction sets.
INSTALL_SPEC_RUNNER = env -u MAKEFLAGS -u MAKELEVEL -u DESTDIR TENON_BUILD=$(BUILD) LUA_PATH_5_4='./?.lua;;' \
  $(LUA) spec/support/busted.lua --output=plainTerminal

run-install-specs: all libraries $(BUILD)/types/tenon.lua
	@$(INSTALL_SPEC_RUNNER) spec/install/files.lua spec/install/hosts.lua spec/install/ladspa.lua

# This tests the packaging, and optimising the kernels would take most of its time.
test-install: export KERNEL_CFLAGS = -O0
test-install:
	@tools/packages.sh install build test rock
	@$(INSTALL_SPEC_RUNNER) spec/install/archive.lua
