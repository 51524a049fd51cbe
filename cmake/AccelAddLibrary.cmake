# accel_add_library(TARGET [SHARED] [PTX] FILE... [NAME name] [OPTIONS option...] [ENTRIES name...] [FOREIGN name...])
#
# Exports each file at build time, and again when it or a module that it uses changes. Whatever links TARGET gets the
# headers and the libraries. docs/export.md has the details.

cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

function(accel_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 given "SHARED;PTX" "NAME" "OPTIONS;ENTRIES;FOREIGN")
  list(LENGTH given_UNPARSED_ARGUMENTS file_count)
  if(NOT TARGET Accel::command)
    message(FATAL_ERROR "accel_add_library needs the accel command, which this build of Accel does not have")
  elseif(file_count EQUAL 0)
    message(FATAL_ERROR "accel_add_library(${target}) needs a source file")
  elseif(file_count GREATER 1 AND (given_NAME OR given_ENTRIES OR given_FOREIGN))
    message(FATAL_ERROR "accel_add_library(${target}) has several files, but NAME, ENTRIES and FOREIGN are for one")
  endif()

  list(TRANSFORM given_ENTRIES PREPEND --entry=)
  list(TRANSFORM given_FOREIGN PREPEND --foreign=)
  list(JOIN given_OPTIONS "," options)
  set(flags "--options=${options}" ${given_ENTRIES} ${given_FOREIGN})
  set(suffix a)
  if(given_SHARED)
    set(suffix so)
    list(APPEND flags --shared)
  endif()
  if(given_PTX)
    list(APPEND flags --ptx)
  endif()
  if(CMAKE_C_COMPILER_LOADED)
    list(APPEND flags "--cc=${CMAKE_C_COMPILER}")
  endif()
  if(CMAKE_CROSSCOMPILING)
    list(APPEND flags "--cpu=${CMAKE_SYSTEM_PROCESSOR}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.accel")
  set(libraries)
  foreach(source IN LISTS given_UNPARSED_ARGUMENTS)
    cmake_path(GET source STEM LAST_ONLY name)
    string(REGEX REPLACE "[^A-Za-z0-9_]" "_" name "${name}")
    if(given_NAME)
      set(name "${given_NAME}")
    endif()
    set(library "${folder}/lib${name}.${suffix}")
    if(library IN_LIST libraries)
      message(FATAL_ERROR "accel_add_library(${target}) has two files that would both be exported as ${name}")
    endif()
    list(APPEND libraries "${library}")
    # The file keeps the spelling that it was given, since the messages of run-time errors quote it.
    add_custom_command(OUTPUT "${library}" "${folder}/${name}.h"
      COMMAND Accel::command export "--name=${name}" "--out=${folder}" "--depfile=${folder}/${name}.d" ${flags} -- "${source}"
      DEPENDS Accel::command "${source}"
      DEPFILE "${folder}/${name}.d"
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
      COMMENT "Exporting ${source}"
      VERBATIM)
  endforeach()

  add_custom_target(${target}_export ALL DEPENDS ${libraries})
  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_export)
  target_include_directories(${target} INTERFACE "${folder}")
  target_link_libraries(${target} INTERFACE ${libraries} pthread m ${CMAKE_DL_LIBS})
endfunction()

cmake_policy(POP)
