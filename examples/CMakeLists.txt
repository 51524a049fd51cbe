# Builds the C and C++ examples: against an installed Accel, or as part of its build with -DACCEL_EXAMPLES=ON.
cmake_minimum_required(VERSION 3.21)
project(accel_examples LANGUAGES C CXX)

if(NOT TARGET Accel::accel)
  find_package(Accel 0.1 REQUIRED)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_compile_options(-Wall -Wextra -pedantic)

add_subdirectory(common)

# Builds NAME/NAME.c or NAME/NAME.cpp. If there is a NAME/NAME.acc, including "NAME.acc.h" gives its text as `source`.
function(add_example name)
  file(GLOB main "${name}/${name}.c" "${name}/${name}.cpp")
  add_executable(${name} ${main})
  target_link_libraries(${name} PRIVATE common ${ARGN})

  set(program "${PROJECT_SOURCE_DIR}/${name}/${name}.acc")
  if(EXISTS "${program}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${program}")
    file(READ "${program}" bytes HEX)
    string(REGEX REPLACE ".." "'\\\\x\\0'," bytes "${bytes}")
    file(CONFIGURE OUTPUT sources/${name}.acc.h CONTENT "static const char source[] = {${bytes} 0};\n")
    target_include_directories(${name} PRIVATE "${PROJECT_BINARY_DIR}/sources")
  endif()
endfunction()

add_subdirectory(mandelbrot)
add_example(mg)
add_example(highpass)
add_example(montecarlo)
add_example(smoothlife)

set(BLA_VENDOR OpenBLAS)
find_package(LAPACK REQUIRED)
add_example(regression LAPACK::LAPACK)
