add_library(test_operators MODULE test_operators.cpp)
target_link_libraries(test_operators PRIVATE ttfuse $<TARGET_NAME_IF_EXISTS:ttfuse::tensorrt>)
