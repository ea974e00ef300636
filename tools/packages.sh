#!/bin/sh
# Checks for, or installs, the system packages that a group of make targets needs.
# usage: tools/packages.sh check|install GROUP...
# A group is build, test, opencl, rock, fuzz, download, lint, python, simde, musl or arm64.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }
has_header() { echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS:-} -E - >/dev/null 2>&1; }
has_module() { has "${LUA:-lua5.4}" && "${LUA:-lua5.4}" -e "require('$1')" >/dev/null 2>&1; }
has_fuzzer() { has clang && ls "$(clang --print-runtime-dir)"/libclang_rt.fuzzer* >/dev/null 2>&1; }
has_library() { has pkg-config && pkg-config --exists "$1"; }
has_python_header() {
  python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' >/dev/null 2>&1
}

missing=""
need() {
  package=$1
  shift
  "$@" || missing="$missing $package"
}

action=$1
shift
for group in "$@"; do
  case $group in
    build)
      need build-essential has_header stdio.h
      need pkg-config has pkg-config
      need lua5.4 has "${LUA:-lua5.4}"
      # LuaRocks names the headers of its own Lua, which pkg-config may not know.
      [ -n "${LUA_CFLAGS:-}" ] || need liblua5.4-dev has_library lua5.4
      [ "${BLAS:-}" = none ] || need libopenblas-dev has_library openblas
      need libdlpack-dev has_header dlpack/dlpack.h
      need lua-dkjson has_module dkjson
      # Tenon builds without these, and then lacks the file formats or the line editing that need them.
      if [ "$action" = install ]; then
        need zlib1g-dev has_library zlib
        need libpng-dev has_library libpng
        need libjpeg-dev has_library libjpeg
        need libedit-dev has_library libedit
      fi
      ;;
    test)
      need lua-busted has_module busted.runner
      need g++ has "${CXX:-c++}"
      need cmake has cmake
      need ladspa-sdk has applyplugin
      need sox has sox
      ;;
    simde)
      need libsimde-dev has_header simde/x86/avx512.h
      ;;
    musl)
      need musl-tools has musl-gcc
      need xz-utils has xz
      ;;
    arm64)
      need gcc-aarch64-linux-gnu has aarch64-linux-gnu-gcc
      need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
      need qemu-user has qemu-aarch64
      ;;
    fuzz)
      need clang has clang
      need libclang-rt-dev has_fuzzer
      ;;
    opencl)
      need pocl-opencl-icd test -e /etc/OpenCL/vendors/pocl.icd
      need ocl-icd-opencl-dev has_header CL/cl.h
      need libclblast-dev has_header clblast_c.h
      ;;
    rock) need luarocks has luarocks ;;
    download) need curl has curl ;;
    lint)
      need clang-format has clang-format
      need clang-tidy has clang-tidy
      need lua-check has luacheck
      need ladspa-sdk has_header ladspa.h
      ;;
    python)
      need python3-venv python3 -c 'import ensurepip'
      need python3-dev has_python_header
      need curl has curl
      ;;
  esac
done
[ -n "$missing" ] || exit 0

if [ "$action" = check ] || ! has apt-get; then
  echo "Tenon needs these packages, by their Debian names:$missing" >&2
  [ "$action" = install ] || echo "Install them, or run 'make demo', which does so." >&2
  exit 1
fi
echo "Installing missing system packages:$missing"
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
