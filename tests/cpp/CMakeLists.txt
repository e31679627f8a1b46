file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(ttfuse_tests ${test_sources})
# Inlined into other tests, its operator delete would look mismatched.
set_source_files_properties(allocation_count.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(ttfuse_tests PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(ttfuse_tests PRIVATE ttfuse fmt::fmt GTest::gtest_main GTest::gmock)
target_include_directories(ttfuse_tests SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
add_test(NAME ttfuse_tests COMMAND ttfuse_tests WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")

find_package(Threads REQUIRED)
add_executable(ttfuse_c_tests c_api_test.c)
target_link_libraries(ttfuse_c_tests PRIVATE ttfuse Threads::Threads)
add_test(NAME ttfuse_c_tests COMMAND ttfuse_c_tests c_api_test.safetensors)
