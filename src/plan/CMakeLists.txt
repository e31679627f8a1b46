target_sources(ttfuse PRIVATE describe.cpp modes.cpp planner.cpp)
