# This also builds alone, against an installed ttfuse: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 4.4)
project(ttfuse_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(ttfuse 0.1 REQUIRED)
endif()

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # GCC 16's scan fails on a header whose path is not ASCII.
# The oldest standards that the headers take.
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 20)

add_executable(run_layer run_layer.c)
target_link_libraries(run_layer PRIVATE ttfuse::ttfuse)

add_executable(run_file run_file.cpp)
target_link_libraries(run_file PRIVATE ttfuse::ttfuse)
