# Sets `result` to the instruction sets that the extension is built for.
#
# KERNPRESS_LEVELS, given with -D or in the environment, is `all`, `host` or a list of levels.
# Without it an install gets `host`, and a wheel for distribution `all`. Nothing stays in the cache,
# since the build directory may next serve another command or another machine.
function(kernpress_choose_levels result)
  set(known baseline avx2 avx512)
  set(levels "${KERNPRESS_LEVELS}")
  unset(KERNPRESS_LEVELS CACHE)
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(${result} baseline PARENT_SCOPE)
    return()
  endif()

  if(NOT levels)
    set(levels "$ENV{KERNPRESS_LEVELS}")
  endif()
  if(NOT levels)
    execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/is_install.py
      RESULT_VARIABLE status ERROR_QUIET)
    if(status EQUAL 0 AND NOT CMAKE_CROSSCOMPILING AND NOT DEFINED ENV{CIBUILDWHEEL})
      # Whoever has lowered the choice at import needs that level too.
      set(levels host $ENV{KERNPRESS_ISA})
    else()
      set(levels all)
    endif()
  endif()
  string(REPLACE "," ";" levels "${levels}")

  if("host" IN_LIST levels)
    try_run(status compiled ${CMAKE_CURRENT_BINARY_DIR}/host_level
      ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/host_level.cpp CXX_STANDARD 17 RUN_OUTPUT_VARIABLE index)
    set(host all)
    if(compiled AND status EQUAL 0)
      list(GET known ${index} host)
    endif()
    list(TRANSFORM levels REPLACE "^host$" ${host})
  endif()
  foreach(level IN LISTS levels)
    if(NOT level IN_LIST known AND NOT level STREQUAL "all")
      message(FATAL_ERROR "KERNPRESS_LEVELS must be all, host, or some of baseline, avx2 and "
        "avx512 (KERNPRESS_ISA, if set, one of those three), got '${level}'")
    endif()
  endforeach()
  if("all" IN_LIST levels)
    set(levels ${known})
  endif()

  list(REMOVE_DUPLICATES levels)
  message(STATUS "kernpress: building for ${levels}")
  set(${result} ${levels} PARENT_SCOPE)
endfunction()
