target_sources(ttfuse PRIVATE backward.cpp core_gradients.cpp merged_half.cpp product_queue.cpp)
