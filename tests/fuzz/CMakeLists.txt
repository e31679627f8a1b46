if(TTFUSE_FUZZ)
  # Only the parsers report their coverage, so the kernels' tests stay quick in the same build.
  file(GLOB_RECURSE parsers "${PROJECT_SOURCE_DIR}/src/io/*.cpp" "${PROJECT_SOURCE_DIR}/src/ops/kit/*.cpp")
  set_property(SOURCE ${parsers} "${PROJECT_SOURCE_DIR}/src/tt/shape.cpp" "${PROJECT_SOURCE_DIR}/src/runtime/tuning_file.cpp"
               TARGET_DIRECTORY ttfuse APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()

foreach(parser npy plugin_fields safetensors shape_list tuning_cache)
  if(TTFUSE_FUZZ)
    add_executable(fuzz_${parser} ${parser}.cpp input_file.cpp)
    target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${parser} OBJECT ${parser}.cpp)  # Only compiled, so that it keeps up with the library.
  endif()
  target_include_directories(fuzz_${parser} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(fuzz_${parser} PRIVATE ttfuse fmt::fmt)
endforeach()
