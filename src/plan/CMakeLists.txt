target_sources(ttfuse PRIVATE cpu_model.cpp describe.cpp modes.cpp planner.cpp)
