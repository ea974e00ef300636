# For find_package(Tenon). It gives Tenon::tenon, the shared library, and Tenon::static where CMake finds a Lua 5.4.
# `make install` writes the folders relative to this file, so the tree may be moved.
if(TARGET Tenon::tenon)
  return()
endif()

get_filename_component(_tenon_here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_tenon_lib "${_tenon_here}/../.." ABSOLUTE)
get_filename_component(_tenon_include [==[@INCLUDEDIR@]==] ABSOLUTE BASE_DIR "${_tenon_lib}")

add_library(Tenon::tenon SHARED IMPORTED)
set_target_properties(Tenon::tenon PROPERTIES
  IMPORTED_LOCATION "${_tenon_lib}/@SONAME@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_tenon_include}")

find_library(Tenon_LUA_LIBRARY NAMES lua5.4 lua54 lua-5.4 DOC "The Lua 5.4 that Tenon::static links")
mark_as_advanced(Tenon_LUA_LIBRARY)
if(Tenon_LUA_LIBRARY)
  add_library(Tenon::static STATIC IMPORTED)
  set_target_properties(Tenon::static PROPERTIES
    IMPORTED_LOCATION "${_tenon_lib}/libtenon.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_tenon_include}"
    INTERFACE_LINK_LIBRARIES "${Tenon_LUA_LIBRARY};m;-pthread")
endif()

unset(_tenon_here)
unset(_tenon_lib)
unset(_tenon_include)
