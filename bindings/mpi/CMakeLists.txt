# Defines Accel::mpi. It uses only the public C API, so the library itself knows nothing of MPI.

add_library(accel_mpi SHARED agree.c array.c context.c cores.c exchange.c fold.c outcome.c)
add_library(Accel::mpi ALIAS accel_mpi)
target_include_directories(accel_mpi PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(accel_mpi INTERFACE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(accel_mpi PUBLIC Accel::accel MPI::MPI_C)
target_compile_options(accel_mpi PRIVATE -Wall -Wextra)
set_target_properties(accel_mpi PROPERTIES
  C_STANDARD 11
  C_VISIBILITY_PRESET hidden
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH "$ORIGIN"
  PUBLIC_HEADER "${CMAKE_CURRENT_SOURCE_DIR}/accel_mpi.h")
