# Defines Accel::accel and Accel::command. It leaves the library with its version links, and the runtimes for exported
# programs, in `library_dir`, and the command at `command`.

if(DEFINED ENV{CARGO_TARGET_DIR})
  file(REAL_PATH "$ENV{CARGO_TARGET_DIR}" target_dir)
elseif(PROJECT_IS_TOP_LEVEL)
  set(target_dir "${PROJECT_SOURCE_DIR}/target")
else()
  set(target_dir "${PROJECT_BINARY_DIR}/target")
endif()
set(ACCEL_CARGO_TARGET_DIR "${target_dir}" CACHE PATH "Where cargo builds")
set(ACCEL_CARGO_PROFILE release CACHE STRING "The cargo profile, whatever the build type: release or dev")
set(ACCEL_CARGO_FLAGS "" CACHE STRING "A list of further arguments for cargo build")
set(ACCEL_LLVM_PREFIX "$ENV{LLVM_SYS_221_PREFIX}" CACHE PATH "Where LLVM 22 is installed, if not where Debian puts it")
set(ACCEL_PREBUILT "" CACHE FILEPATH "A libaccel.so to use instead of running cargo")

if(ACCEL_PREBUILT)
  set(built "${ACCEL_PREBUILT}")
  set(build_library)
  set(build_command)
else()
  find_program(CARGO_EXECUTABLE cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
  if(NOT CARGO_EXECUTABLE)
    message(FATAL_ERROR "Building Accel needs Rust's cargo, which was not found. See https://rustup.rs")
  endif()
  set(environment)
  if(ACCEL_LLVM_PREFIX)
    set(environment "LLVM_SYS_221_PREFIX=${ACCEL_LLVM_PREFIX}")
  endif()
  string(REGEX REPLACE "^dev$" debug profile_dir ${ACCEL_CARGO_PROFILE})
  set(built "${ACCEL_CARGO_TARGET_DIR}/${profile_dir}/libaccel.so")
  # Make's job server is not passed down, and cargo warns if it hears of it.
  set(run_cargo COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS ${environment} "${CARGO_EXECUTABLE}"
                build --locked --profile ${ACCEL_CARGO_PROFILE} --target-dir "${ACCEL_CARGO_TARGET_DIR}"
                ${ACCEL_CARGO_FLAGS})
  set(build_command ${run_cargo})
  set(build_library ${run_cargo})
  if(NOT "--lib" IN_LIST ACCEL_CARGO_FLAGS)
    list(APPEND build_library --lib)
  endif()
endif()

set(library_dir "${PROJECT_BINARY_DIR}/lib")
set(library_file libaccel.so.${PROJECT_VERSION})
set(soname libaccel.so.${PROJECT_VERSION_MAJOR})
file(MAKE_DIRECTORY "${library_dir}")
file(CREATE_LINK ${library_file} "${library_dir}/${soname}" SYMBOLIC)
file(CREATE_LINK ${soname} "${library_dir}/libaccel.so" SYMBOLIC)

# Cargo leaves the runtime and the command beside the library. A prebuilt library may come without them, or be installed.
# Runtimes for other architectures are taken along if someone has put them there.
cmake_path(GET built PARENT_PATH built_dir)
file(GLOB runtime_names RELATIVE "${built_dir}" "${built_dir}/libaccel_export_*.a")
if(NOT ACCEL_PREBUILT OR EXISTS "${built_dir}/libaccel_export.a")
  list(APPEND runtime_names libaccel_export.a)
endif()
set(runtimes)
set(copy_runtimes)
foreach(name IN LISTS runtime_names)
  list(APPEND runtimes "${library_dir}/${name}")
  list(APPEND copy_runtimes COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built_dir}/${name}" "${library_dir}")
endforeach()
set(built_command "${built_dir}/accel")
if(ACCEL_PREBUILT)
  unset(built_command)
  find_program(built_command accel PATHS "${built_dir}" "${built_dir}/../bin" NO_DEFAULT_PATH NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
endif()

# It always runs, since only cargo knows what is out of date.
add_custom_target(accel_library ALL
  ${build_library}
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}" "${library_dir}/${library_file}"
  ${copy_runtimes}
  BYPRODUCTS "${library_dir}/${library_file}" ${runtimes}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building libaccel.so"
  USES_TERMINAL VERBATIM)

set(command)
if(built_command)
  set(command "${PROJECT_BINARY_DIR}/bin/accel")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  add_custom_target(accel_command
    ${build_command}
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built_command}" "${command}"
    BYPRODUCTS "${command}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building the accel command"
    USES_TERMINAL VERBATIM)
  add_dependencies(accel_command accel_library)
  # Otherwise it is built only for `accel_add_library`.
  if(ACCEL_COMMAND)
    set_target_properties(accel_command PROPERTIES EXCLUDE_FROM_ALL FALSE)
  endif()
  add_executable(Accel::command IMPORTED GLOBAL)
  set_target_properties(Accel::command PROPERTIES IMPORTED_LOCATION "${command}")
  add_dependencies(Accel::command accel_command)
endif()

file(GLOB headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/*.h" "${PROJECT_SOURCE_DIR}/bindings/cpp/*.hpp")
set(include_dirs ${headers})
list(TRANSFORM include_dirs REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES include_dirs)

add_library(Accel::accel SHARED IMPORTED GLOBAL)
set_target_properties(Accel::accel PROPERTIES
  IMPORTED_LOCATION "${library_dir}/${library_file}"
  IMPORTED_SONAME ${soname}
  INTERFACE_INCLUDE_DIRECTORIES "${include_dirs}")
add_dependencies(Accel::accel accel_library)
