find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
# Torch's own CMake package would demand a CUDA toolkit. The stable ABI needs only its headers and one library.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.metadata as m; print(m.distribution('torch').locate_file('torch'))"
  OUTPUT_VARIABLE torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB torch_sources CONFIGURE_DEPENDS *.cpp)
add_library(ttfuse_torch MODULE ${torch_sources})
target_compile_definitions(ttfuse_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_include_directories(ttfuse_torch PRIVATE "${PROJECT_SOURCE_DIR}/src")
# An eager call makes dozens of short calls into PyTorch and ttfuse.
target_compile_options(ttfuse_torch PRIVATE -fno-plt)
# Searched last, because it has a copy of fmt.
target_compile_options(ttfuse_torch PRIVATE "-idirafter${torch_dir}/include")
target_link_libraries(ttfuse_torch PRIVATE ttfuse fmt::fmt-header-only "${torch_dir}/lib/libtorch_cpu.so"
                                           nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# PyTorch is loaded before this library, so only ttfuse needs a search path.
set_target_properties(ttfuse_torch PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                                              BUILD_WITH_INSTALL_RPATH ON)

if(SKBUILD)
  set_target_properties(ttfuse_torch PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS ttfuse_torch LIBRARY DESTINATION .)
else()
  set(package_dir "${PROJECT_SOURCE_DIR}/python/ttfuse")
  file(RELATIVE_PATH to_ttfuse "${package_dir}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
  set_target_properties(ttfuse_torch PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package_dir}"
                                                INSTALL_RPATH "$ORIGIN/${to_ttfuse}")
endif()
