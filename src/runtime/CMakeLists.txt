target_sources(ttfuse PRIVATE buffer_checks.cpp c_api.cpp device.cpp engine.cpp engine_plans.cpp layer.cpp
                              token_groups.cpp tuner.cpp tuner_bench.cpp tuner_race.cpp tuning_file.cpp winners.cpp)
target_sources(ttfuse PRIVATE bench_memory.cpp c_api_gemm.cpp gemm_bench.cpp matrix_checks.cpp quantized_matrix.cpp
                              quantized_input.cpp scaled_gemm.cpp)
set_source_files_properties(c_api.cpp TARGET_DIRECTORY ttfuse PROPERTIES
                            COMPILE_DEFINITIONS TTFUSE_VERSION="${PROJECT_VERSION}")
