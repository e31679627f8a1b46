cmake_minimum_required(VERSION 4.4)
project(ttfuse VERSION 0.1.0 DESCRIPTION "Fused Tensor-Train linear layers" LANGUAGES C CXX)

include(cmake/Compilers.cmake)
option(TTFUSE_TORCH "Build the PyTorch operators, for the torch of Python_EXECUTABLE" OFF)
option(TTFUSE_TESTS "Build the tests" OFF)
option(TTFUSE_UNITY_BUILD "Compile several files at once, as most of the time goes to the headers that they share" ON)
option(TTFUSE_FUZZ "With the tests, link the fuzzers; needs Clang" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")

include(cmake/Dependencies.cmake)
# After the dependencies, so that those built from source are not batched.
set(CMAKE_UNITY_BUILD ${TTFUSE_UNITY_BUILD})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")

add_library(ttfuse SHARED)
add_library(ttfuse::ttfuse ALIAS ttfuse)
# nvcc reads the public headers too.
target_compile_features(ttfuse INTERFACE cxx_std_20)
file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS include/*.h include/*.hpp)
target_sources(ttfuse PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})
target_include_directories(ttfuse PRIVATE src)
target_link_libraries(ttfuse PRIVATE fmt::fmt hwy::hwy)
# Keeps the static CUDA runtime private, beside whichever one the host program has.
target_link_options(ttfuse PRIVATE LINKER:--exclude-libs,ALL)

foreach(part tt formats io plan cpu gemm cuda runtime train compress ops)
  add_subdirectory(src/${part})
endforeach()
# Highway includes these once for each instruction set.
set_source_files_properties(src/cpu/kernels.cpp src/gemm/cpu_kernels.cpp src/ops/cpu/vectors.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_subdirectory(cli)

add_subdirectory(adapters/tensorrt)
if(TTFUSE_TORCH)
  add_subdirectory(adapters/torch)
endif()

include(cmake/Install.cmake)

if(TTFUSE_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/operators)
  add_subdirectory(tests/fuzz)
  add_subdirectory(benchmarks)
endif()
