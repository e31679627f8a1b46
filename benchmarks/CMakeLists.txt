find_package(OpenMP REQUIRED COMPONENTS CXX)
add_executable(fma_peak fma_peak.cpp)
target_include_directories(fma_peak PRIVATE .)
target_link_libraries(fma_peak PRIVATE hwy::hwy OpenMP::OpenMP_CXX)

add_executable(c_call c_call.cpp)
target_link_libraries(c_call PRIVATE ttfuse)

if(TTFUSE_CUDA)
  add_subdirectory(calibrate)
endif()
