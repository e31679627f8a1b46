target_sources(ttfuse PRIVATE cpu_backend.cpp cpu_kernels.cpp cpu_product.cpp)
