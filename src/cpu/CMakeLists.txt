target_sources(ttfuse PRIVATE backend.cpp)
