# The library, its headers, the command and the package for find_package(ttfuse). The wheel holds the same tree.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ttfuse EXPORT ttfuse-targets FILE_SET HEADERS)
install(TARGETS ttfuse_cli)
install(FILES LICENSE NOTICE TYPE DOC)

# Every search path is relative, so the tree can be moved.
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(TARGET ttfuse_cli PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}" "$ORIGIN/${bin_to_lib}/ttfuse")
set_property(TARGET ttfuse PROPERTY INSTALL_RPATH "$ORIGIN/ttfuse")

foreach(library fmt::fmt hwy::hwy)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    # In a folder of its own, so that it replaces no other copy. A wheel holds no links, so the file itself takes the
    # name that the loader asks for.
    install(FILES "$<TARGET_FILE:${library}>" DESTINATION "${CMAKE_INSTALL_LIBDIR}/ttfuse"
            RENAME "$<TARGET_SONAME_FILE_NAME:${library}>")
  endif()
endforeach()
if(SKBUILD)
  # PyTorch's OpenMP runtime, because a machine with no compiler may have none.
  set_property(TARGET ttfuse APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../../torch/lib")
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/ttfuse")
# No dependency shows in the interface, so the exported targets are the whole package.
install(EXPORT ttfuse-targets NAMESPACE ttfuse:: FILE ttfuseConfig.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(ttfuseConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/ttfuseConfigVersion.cmake" DESTINATION "${package_dir}")
