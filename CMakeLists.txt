# Builds libaccel.so and the `accel` command with cargo, and installs them as a relocatable CMake and pkg-config package.
cmake_minimum_required(VERSION 3.21)

file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(Accel VERSION ${version} LANGUAGES C
        DESCRIPTION "Data-parallel array programs, compiled at run time for CPU cores and NVIDIA GPUs")

option(ACCEL_INSTALL "Install Accel's library, headers and package files" ${PROJECT_IS_TOP_LEVEL})
option(ACCEL_COMMAND "Build the accel command" ${ACCEL_INSTALL})
option(ACCEL_MPI "Build Accel::mpi if MPI is found" ON)
option(ACCEL_EXAMPLES "Build the C and C++ examples" OFF)

include(cmake/Library.cmake)
include(cmake/AccelAddLibrary.cmake)
if(ACCEL_MPI)
  find_package(MPI QUIET COMPONENTS C)
  if(MPI_C_FOUND AND (PROJECT_IS_TOP_LEVEL OR ACCEL_INSTALL))
    add_subdirectory(bindings/mpi)
  elseif(MPI_C_FOUND)
    # Inside another project, it is built only for a target that links it.
    add_subdirectory(bindings/mpi EXCLUDE_FROM_ALL)
  endif()
endif()
if(ACCEL_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ACCEL_INSTALL)
  include(cmake/Install.cmake)
endif()

if(ACCEL_INSTALL AND PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME accel-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
