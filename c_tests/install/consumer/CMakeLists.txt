# A project that knows only the installed package. check.sh copies the examples beside this file,
# and the lines of docs/c-api.md into sample.cmake.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C CXX)
# The package must raise this for its header.
set(CMAKE_CXX_STANDARD 14)

find_package(rawbuf 99 QUIET)
if(rawbuf_FOUND)
  message(FATAL_ERROR "rawbuf ${rawbuf_VERSION} was taken for version 99")
endif()

add_executable(my_program range_copy.c)
include(sample.cmake)

find_package(rawbuf ${version} EXACT REQUIRED)
add_executable(custom_factory custom_factory.cc)
target_link_libraries(custom_factory PRIVATE rawbuf::rawbuf)
