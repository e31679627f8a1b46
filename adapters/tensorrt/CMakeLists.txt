set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "TensorRT 10.3 or later: its install folder, or a checkout of its repository")
find_path(tensorrt_include NvInferRuntime.h HINTS "${TENSORRT_ROOT}/include" NO_CACHE)
if(NOT tensorrt_include OR NOT TTFUSE_CUDA)
  message(STATUS "Skipping the TensorRT adapter: it needs nvcc, and TensorRT's headers under TENSORRT_ROOT")
  return()
endif()
find_package(CUDAToolkit REQUIRED)

# Gives TensorRT's entry points to any library that uses TTFUSE_OPERATORS. It needs no TensorRT library.
add_library(ttfuse_tensorrt_adapter STATIC creator.cpp entry_points.cpp log.cpp plugin.cpp shapes.cpp translate.cpp)
add_library(ttfuse::tensorrt ALIAS ttfuse_tensorrt_adapter)
set_target_properties(ttfuse_tensorrt_adapter PROPERTIES EXPORT_NAME tensorrt CXX_VISIBILITY_PRESET hidden)
target_include_directories(ttfuse_tensorrt_adapter PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_include_directories(ttfuse_tensorrt_adapter SYSTEM PRIVATE "${tensorrt_include}" ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(ttfuse_tensorrt_adapter PUBLIC ttfuse PRIVATE "$<BUILD_INTERFACE:fmt::fmt-header-only>")
target_link_options(ttfuse_tensorrt_adapter INTERFACE LINKER:--undefined=getCreators)

add_library(ttfuse_tensorrt MODULE built_in.cpp)
target_link_libraries(ttfuse_tensorrt PRIVATE ttfuse_tensorrt_adapter)
target_link_options(ttfuse_tensorrt PRIVATE LINKER:--no-undefined)
set_target_properties(ttfuse_tensorrt PROPERTIES INSTALL_RPATH "$ORIGIN")

include(GNUInstallDirs)
install(TARGETS ttfuse_tensorrt_adapter ttfuse_tensorrt EXPORT ttfuse-targets
        LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

if(TTFUSE_TESTS)
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/plugin_host" plugin_host)
endif()
