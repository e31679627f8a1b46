add_executable(ttfuse_cli bench.cpp compress.cpp import.cpp inspect.cpp main.cpp options.cpp plan.cpp quantize.cpp
                          report.cpp run.cpp sweep.cpp trial.cpp tune.cpp)
set_target_properties(ttfuse_cli PROPERTIES OUTPUT_NAME ttfuse)
target_include_directories(ttfuse_cli PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(ttfuse_cli PRIVATE ttfuse CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# The work is done in the library, and optimising CLI11 for speed only lengthens the build.
target_compile_options(ttfuse_cli PRIVATE $<$<CONFIG:Release>:-O1>)
