# Installs kernpress::core as a package that can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set_target_properties(kernpress_core PROPERTIES EXPORT_NAME core)
install(TARGETS kernpress_core EXPORT kernpress INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY cpp/kernpress TYPE INCLUDE FILES_MATCHING PATTERN *.hpp)
install(FILES THIRD_PARTY_NOTICES.md TYPE DOC)
install(DIRECTORY notices TYPE DOC)

# Callers need the very Eigen that the core was built with, and could not find this one.
if(KERNPRESS_EIGEN_DIR)
  set(eigen_copy ${CMAKE_INSTALL_INCLUDEDIR}/kernpress/eigen)
  install(DIRECTORY ${KERNPRESS_EIGEN_DIR}/Eigen DESTINATION ${eigen_copy})
  target_include_directories(kernpress_core INTERFACE $<INSTALL_INTERFACE:${eigen_copy}>)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kernpress)
configure_file(cmake/kernpress-config.cmake.in kernpress-config.cmake @ONLY)
write_basic_package_version_file(kernpress-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT kernpress NAMESPACE kernpress:: FILE kernpress-targets.cmake
  DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/kernpress-config.cmake
  ${PROJECT_BINARY_DIR}/kernpress-config-version.cmake DESTINATION ${package_dir})
