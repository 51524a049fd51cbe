find_package(GIF 5 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

add_library(common STATIC calls.c console.c options.c pictures.c tables.c)
target_include_directories(common PUBLIC .)
target_link_libraries(common PUBLIC Accel::accel m PRIVATE GIF::GIF JPEG::JPEG PNG::PNG)
