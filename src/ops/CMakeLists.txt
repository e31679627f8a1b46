target_sources(ttfuse PRIVATE
               kit/attributes.cpp kit/dim.cpp kit/fields.cpp kit/host.cpp kit/instance.cpp kit/registry.cpp
               kit/saved_fields.cpp kit/tensors.cpp
               operators/add_scalar.cpp operators/built_in.cpp operators/circular_pad.cpp operators/nonzero.cpp
               operators/padding.cpp operators/tt_codes.cpp operators/tt_fields.cpp operators/tt_linear.cpp
               operators/tt_tactics.cpp
               cpu/circular_pad.cpp cpu/nonzero.cpp cpu/vectors.cpp)

if(TTFUSE_CUDA)
  target_sources(ttfuse PRIVATE cuda/device.cpp)
  ttfuse_kernels(ttfuse_example_kernels FLAGS ${portable_flags}
                 SOURCES cuda/add_scalar.cu cuda/circular_pad.cu cuda/nonzero.cu)
else()
  target_sources(ttfuse PRIVATE cuda/absent.cpp)
endif()
