# The MPI tests, as a user's project. MANUAL is the program from docs/mpi.md.
cmake_minimum_required(VERSION 3.21)
project(mpi_tests LANGUAGES C)
find_package(Accel 0.1 REQUIRED COMPONENTS mpi)

foreach(source collectives.c solvers.c "${MANUAL}")
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE Accel::mpi m)
endforeach()
