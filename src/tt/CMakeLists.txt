target_sources(ttfuse PRIVATE cut.cpp reference.cpp shape.cpp types.cpp weights.cpp)
