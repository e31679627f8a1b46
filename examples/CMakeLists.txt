add_executable(run_layer run_layer.c)
target_link_libraries(run_layer PRIVATE ttfuse::ttfuse)

add_executable(run_file run_file.cpp)
target_link_libraries(run_file PRIVATE ttfuse::ttfuse)
