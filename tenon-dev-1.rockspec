-- The Lua module, for `luarocks --lua-version 5.4 make` in a checkout or an unpacked archive.
rockspec_format = "3.0"
package = "tenon"
version = "dev-1"
source = { url = "file://." }

description = {
  summary = "A tensor op engine, scripted in Lua 5.4",
  detailed = [[
Write an op once, and it gets its in-place and out forms, argument checks, shape inference, gradients, batching, and one
fused, vectorised, threaded kernel.]],
  license = "MIT",
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }
build_dependencies = { "dkjson >= 2.5" }
-- zlib, libpng and libjpeg-turbo are optional: each adds a file format if its header is there, and is never linked.
external_dependencies = {
  DLPACK = { header = "dlpack/dlpack.h" },
  OPENBLAS = { library = "libopenblas.a" },
}

build = {
  type = "make",
  build_target = "build/tenon.so",
  build_variables = {
    BUILD = "build",
    CFLAGS = "$(CFLAGS)",
    CPPFLAGS = "-I$(DLPACK_INCDIR)",
    LUA = "$(LUA)",
    LUA_CFLAGS = "-I$(LUA_INCDIR)",
    BLAS_ARCHIVE = "$(OPENBLAS_LIBDIR)/libopenblas.a",
  },
  install_pass = false,
  install = { lib = { tenon = "build/tenon.so" } },
  copy_directories = { "docs" },
}
