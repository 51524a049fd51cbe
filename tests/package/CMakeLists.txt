# A user's project. It fetches Accel from REPOSITORY if that is set, and otherwise finds the package.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(Accel GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main)
  FetchContent_MakeAvailable(Accel)
else()
  find_package(Accel ${WANTED_VERSION} REQUIRED)
endif()

add_executable(user user.c)
target_link_libraries(user PRIVATE Accel::accel)

set_target_properties(user PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS user)
install(IMPORTED_RUNTIME_ARTIFACTS Accel::accel DESTINATION lib)

# A prebuilt library may come without the command.
if(TARGET Accel::command)
  accel_add_library(static_kernels kernels/total.acc kernels/count.acc)
  add_executable(static_user kernels/main.c)
  target_link_libraries(static_user PRIVATE static_kernels)

  accel_add_library(shared_total SHARED kernels/total.acc ENTRIES scaled OPTIONS math=strict checks=off)
  add_executable(shared_user kernels/main.c)
  target_link_libraries(shared_user PRIVATE shared_total static_kernels)
endif()
