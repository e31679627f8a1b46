target_sources(ttfuse PRIVATE device.cpp engine.cpp layer.cpp)
