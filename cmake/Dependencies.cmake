# Each library is found if installed, and otherwise downloaded at a pinned release: prebuilt from conda-forge where
# micromamba is at hand, or as source. Each pin is the latest that its origin has, so the two can differ.
include(FetchContent)

set(TTFUSE_DEPS_DIR "${CMAKE_BINARY_DIR}/deps" CACHE PATH "Where micromamba puts the libraries")
find_program(TTFUSE_MICROMAMBA micromamba)

function(ttfuse_dependency name version conda_package archive)
  find_package(${name} ${version} CONFIG QUIET GLOBAL PATHS "${TTFUSE_DEPS_DIR}")
  if(${name}_FOUND)
    return()
  endif()
  if(TTFUSE_MICROMAMBA)
    file(MAKE_DIRECTORY "${TTFUSE_DEPS_DIR}/conda-meta")
    execute_process(
      COMMAND "${TTFUSE_MICROMAMBA}" install --yes --quiet --no-deps --prefix "${TTFUSE_DEPS_DIR}"
              --override-channels --channel conda-forge ${conda_package}
      COMMAND_ERROR_IS_FATAL ANY)
    find_package(${name} ${version} CONFIG REQUIRED GLOBAL PATHS "${TTFUSE_DEPS_DIR}")
    return()
  endif()
  FetchContent_Declare(${name} URL "https://github.com/${archive}.tar.gz" SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
endfunction()

# As source, only its headers are taken. Its own build would take minutes to configure, or install them with ttfuse.
function(ttfuse_header_dependency name version conda_package archive target header_folder)
  ttfuse_dependency(${name} ${version} ${conda_package} ${archive} SOURCE_SUBDIR no-build)
  if(NOT TARGET ${target})
    FetchContent_GetProperties(${name} SOURCE_DIR source)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE "${source}/${header_folder}")
  endif()
endfunction()

set(FMT_INSTALL OFF CACHE BOOL "")
set(HWY_ENABLE_CONTRIB OFF CACHE BOOL "")
set(HWY_ENABLE_EXAMPLES OFF CACHE BOOL "")
set(HWY_ENABLE_INSTALL OFF CACHE BOOL "")
set(HWY_ENABLE_TESTS OFF CACHE BOOL "")
set(INSTALL_GTEST OFF CACHE BOOL "")

ttfuse_dependency(hwy 1.4 libhwy=1.4.0 google/highway/archive/refs/tags/1.4.0)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
ttfuse_dependency(fmt 12.2 fmt=12.2.0 fmtlib/fmt/archive/refs/tags/12.2.1)
ttfuse_dependency(nlohmann_json 3.12 nlohmann_json=3.12.0 nlohmann/json/archive/refs/tags/v3.12.0)
ttfuse_dependency(CLI11 2.7 cli11=2.7.2 CLIUtils/CLI11/archive/refs/tags/v2.7.2)
ttfuse_header_dependency(Eigen3 5 eigen=5.0.1 eigen-mirror/eigen/archive/refs/tags/5.0.1 Eigen3::Eigen .)
if(TTFUSE_TESTS)
  ttfuse_dependency(GTest 1.18 gtest=1.18.0 google/googletest/archive/refs/tags/v1.18.0)
endif()
if(TTFUSE_CUDA)
  ttfuse_header_dependency(NvidiaCutlass 4.3 cutlass=4.3.5 NVIDIA/cutlass/archive/refs/tags/v4.9.1
                           nvidia::cutlass::cutlass include)
endif()
