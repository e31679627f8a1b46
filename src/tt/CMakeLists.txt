target_sources(ttfuse PRIVATE cut.cpp random_values.cpp reference.cpp shape.cpp types.cpp weights.cpp)
