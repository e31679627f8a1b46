if(NOT TTFUSE_CUDA)
  target_sources(ttfuse PRIVATE absent.cpp)
  return()
endif()

find_package(CUDAToolkit 12.4 REQUIRED)
# SM86, 87 and 89 run the code for SM80.
set(every_chip 80 90a)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND every_chip 100 120)
endif()
set(TTFUSE_CUDA_ARCHS "${every_chip}" CACHE STRING "The chips to compile for. Name one, such as 90a, for a quick build")

string(REGEX REPLACE "[ ,]+" ";" archs "${TTFUSE_CUDA_ARCHS}")
list(TRANSFORM archs REPLACE "^90$" 90a)
list(TRANSFORM archs REPLACE "(.+)" "-gencode=arch=compute_\\1,code=sm_\\1" OUTPUT_VARIABLE portable_flags)
if(100 IN_LIST archs)
  list(TRANSFORM portable_flags REPLACE compute_120 compute_100)  # Making PTX is the slow step, and one serves both.
endif()
if(80 IN_LIST archs)
  list(APPEND portable_flags -gencode=arch=compute_80,code=compute_80)  # For later chips to compile on loading.
endif()
set(portable_flags "${portable_flags}" PARENT_SCOPE)  # For the kernels in src/ops.
set(hopper_flags -gencode=arch=compute_90a,code=sm_90a)
set(has_wgmma "$<IN_LIST:90a,${archs}>")

function(ttfuse_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DTYPE" "SOURCES;FLAGS")
  add_library(${name} OBJECT ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY None UNITY_BUILD OFF)
  target_compile_options(${name} PRIVATE --expt-relaxed-constexpr -Xfatbin=-compress-all ${arg_FLAGS})
  target_compile_definitions(${name} PRIVATE TTFUSE_HAS_WGMMA=${has_wgmma} "$<$<BOOL:${arg_DTYPE}>:TTFUSE_DTYPE=${arg_DTYPE}>")
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
  target_include_directories(${name} SYSTEM PRIVATE
                             "$<TARGET_PROPERTY:nvidia::cutlass::cutlass,INTERFACE_INCLUDE_DIRECTORIES>")
  target_sources(ttfuse PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

ttfuse_kernels(ttfuse_kernels FLAGS ${portable_flags}
               SOURCES chain.cu copy_rows.cu form_dense.cu library_epilogue.cu matrix_codes.cu multiply.cu pack.cu
                       pad_rows.cu sm80/half_gradient.cu timer.cu traits.cu)
if(90a IN_LIST archs)
  ttfuse_kernels(ttfuse_wgmma SOURCES sm90/half_gradient.cu FLAGS -gencode=arch=compute_90a,code=sm_90a)
endif()
# The kernels with a table of tiles are compiled once for each type, to build in parallel.
foreach(dtype f32 f16 bf16)
  ttfuse_kernels(ttfuse_mma_sync_${dtype} DTYPE ${dtype} SOURCES decode.cu lowrank.cu sm80/kron.cu FLAGS ${portable_flags})
  if(90a IN_LIST archs AND NOT dtype STREQUAL f32)
    ttfuse_kernels(ttfuse_wgmma_${dtype} DTYPE ${dtype} SOURCES sm90/kron.cu sm90/kron_codes.cu FLAGS ${hopper_flags})
  endif()
endforeach()
if(90a IN_LIST archs)
  ttfuse_kernels(ttfuse_pack_codes SOURCES sm90/pack_codes.cu FLAGS ${hopper_flags})
endif()

target_sources(ttfuse PRIVATE backend.cpp fp4_product.cpp gemm_backend.cpp library_gemm.cpp library_products.cpp
                              library_tactics.cpp scaled_matmul.cpp status.cpp)
target_compile_definitions(ttfuse PRIVATE TTFUSE_HAS_WGMMA=${has_wgmma})
target_link_libraries(ttfuse PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
