target_sources(ttfuse PRIVATE describe.cpp planner.cpp)
