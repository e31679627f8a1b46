target_sources(ttfuse PRIVATE core_codes.cpp format.cpp)
