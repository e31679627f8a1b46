target_sources(ttfuse PRIVATE adapter_config.cpp array.cpp chain_steps.cpp draft.cpp import.cpp kronecker_steps.cpp
                              matrix_steps.cpp settings.cpp sources.cpp)
