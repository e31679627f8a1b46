target_sources(ttfuse PRIVATE cpu_cascade.cpp cpu_model.cpp cpu_tiling.cpp describe.cpp gpu_decode_cost.cpp
                              gpu_gemm_cost.cpp gpu_kron_cost.cpp gpu_model.cpp gpu_training_cost.cpp modes.cpp
                              planner.cpp residency.cpp shortlist.cpp)
