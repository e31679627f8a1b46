# The compilers and the language standards.
set(TTFUSE_OLDEST_GNU 16 CACHE STRING "The oldest version that is accepted")
set(TTFUSE_OLDEST_Clang 22 CACHE STRING "The oldest version that is accepted")
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${TTFUSE_OLDEST_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}, expected at least "
                      "GCC ${TTFUSE_OLDEST_GNU} or Clang ${TTFUSE_OLDEST_Clang}. Name one in CC and CXX, and use a new "
                      "build folder.")
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # There are none, and the scan preprocesses every file a second time.

find_program(nvcc nvcc NO_CACHE)
set(has_nvcc OFF)
if(nvcc OR CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
  set(has_nvcc ON)
endif()
option(TTFUSE_CUDA "Build the GPU kernels" ${has_nvcc})
if(TTFUSE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # So that the next run looks again.
    message(FATAL_ERROR "nvcc is missing or cannot compile. CUDA 13.0 takes GCC 15 or older as its host compiler: name "
                        "one in CUDAHOSTCXX. -DTTFUSE_CUDA=OFF builds for the CPU alone.")
  endif()
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)  # The newest that nvcc 13.0 has.
  # Drops the folders of nvcc's host compiler, whose older C++ runtime the linker would find first.
  set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES ${CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES})
endif()
