target_sources(ttfuse PRIVATE core_codes.cpp format.cpp)
target_link_libraries(ttfuse PRIVATE Eigen3::Eigen)
