# Installs what Library.cmake has built. The package files find the rest relative to themselves.

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, below the prefix")
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(has_mpi FALSE)
if(TARGET accel_mpi)
  set(has_mpi TRUE)
  install(TARGETS accel_mpi)
endif()

set(has_command FALSE)
if(ACCEL_COMMAND AND command)
  set(has_command TRUE)
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/Accel")
configure_package_config_file(cmake/AccelConfig.cmake.in package/AccelConfig.cmake
  INSTALL_DESTINATION "${package_dir}"
  PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(package/AccelConfigVersion.cmake COMPATIBILITY SameMajorVersion)

file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/accel.pc.in package/accel.pc @ONLY)

install(FILES "${library_dir}/${library_file}" "${library_dir}/${soname}" "${library_dir}/libaccel.so" ${runtimes} TYPE LIB)
if(has_command)
  install(PROGRAMS "${command}" TYPE BIN)
endif()
install(FILES ${headers} TYPE INCLUDE)
install(DIRECTORY bindings/cpp/accel TYPE INCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/package/AccelConfig.cmake" "${PROJECT_BINARY_DIR}/package/AccelConfigVersion.cmake"
        cmake/AccelAddLibrary.cmake DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/package/accel.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
# The package looks for the library relative to this place.
install(DIRECTORY bindings/julia/ DESTINATION share/accel/julia/Accel PATTERN Manifest.toml EXCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/accel")
install(DIRECTORY licenses DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/accel")
