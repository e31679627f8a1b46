target_sources(ttfuse PRIVATE csv.cpp json_file.cpp layer_reader.cpp layer_writer.cpp mapped_file.cpp model_reader.cpp
                              model_writer.cpp npy.cpp output_file.cpp owned_weights.cpp quantized_cores.cpp
                              safetensors_reader.cpp safetensors_writer.cpp shape_list.cpp tensor.cpp)
target_link_libraries(ttfuse PRIVATE nlohmann_json::nlohmann_json)
add_subdirectory(import)
