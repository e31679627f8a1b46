find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(ttfuse PRIVATE OpenMP::OpenMP_CXX)
target_sources(ttfuse PRIVATE backend.cpp cascade.cpp contraction.cpp input.cpp kernels.cpp merge.cpp multiply.cpp
                              pack.cpp schedule.cpp two_gemms.cpp)
