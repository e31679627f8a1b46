# This also builds alone, against an installed ttfuse: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(ttfuse_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(ttfuse 0.1 REQUIRED)
endif()

add_executable(run_layer run_layer.c)
target_link_libraries(run_layer PRIVATE ttfuse::ttfuse)

add_executable(run_file run_file.cpp)
target_link_libraries(run_file PRIVATE ttfuse::ttfuse)
