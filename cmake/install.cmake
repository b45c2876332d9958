# What `cmake --install` gives. Both package files find the rest by relative paths, so the prefix
# may be chosen at install time and moved afterwards.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/rawbuf")
configure_package_config_file(cmake/rawbuf-config.cmake.in rawbuf-config.cmake
  INSTALL_DESTINATION "${package_dir}"
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
# A later library serves every earlier table.
write_basic_package_version_file(rawbuf-config-version.cmake COMPATIBILITY AnyNewerVersion)

file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/rawbuf.pc.in rawbuf.pc @ONLY)

if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5)
  set(built_by BUILD_DEPENDS rawbuf_cargo)
endif()
install(PROGRAMS "${library}" TYPE LIB ${built_by})
install(FILES include/rawbuf.h include/rawbuf.hpp TYPE INCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/rawbuf-config.cmake"
  "${PROJECT_BINARY_DIR}/rawbuf-config-version.cmake" DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/rawbuf.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
