target_sources(ttfuse PRIVATE core_codes.cpp distance.cpp format.cpp)
