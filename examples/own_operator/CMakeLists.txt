# A project of its own, built against an installed ttfuse: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 4.4)
project(acme LANGUAGES CXX)
find_package(ttfuse REQUIRED)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # GCC 16's scan fails on a header whose path is not ASCII.

add_library(acme MODULE window_mean.cpp)
target_link_libraries(acme PRIVATE ttfuse::ttfuse $<TARGET_NAME_IF_EXISTS:ttfuse::tensorrt>)

option(ACME_CUDA "Build the GPU kernel, for CMAKE_CUDA_ARCHITECTURES" OFF)
if(ACME_CUDA)
  enable_language(CUDA)
  set_source_files_properties(window_mean.cpp PROPERTIES LANGUAGE CUDA)
  target_compile_options(acme PRIVATE --expt-relaxed-constexpr)
endif()
