target_sources(ttfuse PRIVATE absent.cpp)
