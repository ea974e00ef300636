# cmake -S . -B build && cmake --build build && build/hello
cmake_minimum_required(VERSION 3.16)
project(hello C)

find_package(Tenon 0.1 REQUIRED)

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE Tenon::tenon)
