find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(ttfuse PRIVATE OpenMP::OpenMP_CXX)
target_sources(ttfuse PRIVATE backend.cpp contraction.cpp input.cpp kernels.cpp merge.cpp multiply.cpp pack.cpp
                              schedule.cpp)

add_executable(fma_peak "${PROJECT_SOURCE_DIR}/benchmarks/fma_peak.cpp")
target_include_directories(fma_peak PRIVATE "${PROJECT_SOURCE_DIR}/benchmarks")
target_link_libraries(fma_peak PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
