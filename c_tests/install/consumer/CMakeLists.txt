# A project that knows only the installed package. check.sh copies the examples beside this file.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(rawbuf 99 QUIET)
if(rawbuf_FOUND)
  message(FATAL_ERROR "rawbuf ${rawbuf_VERSION} was taken for version 99")
endif()
find_package(rawbuf 0.1 REQUIRED)
find_package(rawbuf ${version} EXACT REQUIRED)

add_executable(range_copy range_copy.c)
add_executable(custom_factory custom_factory.cc)
target_link_libraries(range_copy PRIVATE rawbuf::rawbuf)
target_link_libraries(custom_factory PRIVATE rawbuf::rawbuf)
