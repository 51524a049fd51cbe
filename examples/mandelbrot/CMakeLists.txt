cmake_minimum_required(VERSION 3.21)
project(mandelbrot LANGUAGES C)

if(NOT TARGET Accel::accel)
  find_package(Accel 0.1 REQUIRED)
endif()
find_package(PNG REQUIRED)

add_executable(mandelbrot mandelbrot.c)
target_link_libraries(mandelbrot PRIVATE Accel::accel PNG::PNG m)
# Like `math=strict` in Accel, so that the two pictures can be compared exactly.
target_compile_options(mandelbrot PRIVATE -ffp-contract=off -Wall -Wextra)
