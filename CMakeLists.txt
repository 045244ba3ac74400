cmake_minimum_required(VERSION 3.21)
project(kernpress VERSION 0.1.0 LANGUAGES CXX)

option(KERNPRESS_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(KERNPRESS_BENCHMARKS "Build the C++ benchmarks (needs Google Benchmark)" OFF)
set(KERNPRESS_ARCH native CACHE STRING "-march of kernpress::core; empty for the compiler's default")
set(KERNPRESS_EIGEN_DIR "" CACHE PATH "Eigen's headers; empty to use find_package")

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "kernpress needs GCC or Clang for its vector types. Use clang-cl: -T ClangCL")
endif()
# These are the first to know -march=x86-64-v3 and -v4. Apple's Clang 13 is LLVM's 12.
set(oldest_GNU 11)
set(oldest_Clang 12)
set(oldest_AppleClang 13)
set(oldest "${oldest_${CMAKE_CXX_COMPILER_ID}}")
if(oldest AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS oldest)
  message(FATAL_ERROR "kernpress needs GCC 11, Clang 12, Apple Clang 13 or later, got "
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer compiler.")
endif()
if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
if(SKBUILD)
  include(cpp/bindings/find_headers.cmake)
elseif(NOT KERNPRESS_EIGEN_DIR)
  find_package(Eigen3 REQUIRED NO_MODULE)
  set(KERNPRESS_USES_EIGEN_PACKAGE ON)
endif()

file(GLOB_RECURSE KERNPRESS_SOURCES RELATIVE ${PROJECT_SOURCE_DIR}/cpp CONFIGURE_DEPENDS cpp/kernpress/*.cpp)

# Most of a file's build is parsing and instantiating Eigen, so files are compiled together, in a few
# units of about equal cost. Within a unit, names in unnamed namespaces must differ.
foreach(source IN LISTS KERNPRESS_SOURCES)
  if(source MATCHES "/(solve|landmarks|posterior|text)/[^/]+$|/(sum_block|likelihood).cpp$")
    set(unit algorithms)
  elseif(source MATCHES "/(kernels|predict)/[^/]+$|/batch_gram.cpp$")
    set(unit kernels)
  elseif(source MATCHES "/(linalg|passes)/[^/]+$")
    set(unit passes)
  else()
    set(unit trees)
  endif()
  string(APPEND includes_${unit} "#include \"${source}\"\n")
endforeach()
foreach(unit algorithms kernels passes trees)
  file(CONFIGURE OUTPUT units/${unit}.cpp CONTENT "${includes_${unit}}")
  list(APPEND KERNPRESS_UNITS ${PROJECT_BINARY_DIR}/units/${unit}.cpp)
endforeach()

# One build of the core for one instruction set. Never link two together: Eigen's weak symbols
# would merge. For the same reason, whatever links a build is compiled with its -march.
function(kernpress_add_core target arch)
  add_library(${target} STATIC ${KERNPRESS_UNITS})
  # The algorithms spend their time in the other units' loops.
  set_source_files_properties(${PROJECT_BINARY_DIR}/units/algorithms.cpp
    PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp>)
  if(KERNPRESS_EIGEN_DIR)
    target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${KERNPRESS_EIGEN_DIR}>)
  else()
    target_link_libraries(${target} PUBLIC Eigen3::Eigen)
  endif()
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
  target_compile_features(${target} PUBLIC cxx_std_17)
  target_compile_definitions(${target} PUBLIC EIGEN_DONT_PARALLELIZE)
  if(arch)
    target_compile_options(${target} PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-march=${arch}>)
  endif()
  # GCC 12 warns, wrongly, inside its own AVX-512 headers.
  target_compile_options(${target}
    PUBLIC "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
  set(options -Wall -Wextra -ffp-contract=fast -fno-math-errno)
  if(MSVC)
    list(TRANSFORM options PREPEND /clang:)
  endif()
  target_compile_options(${target} PRIVATE ${options})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

if(SKBUILD)
  add_subdirectory(cpp/bindings)
else()
  kernpress_add_core(kernpress_core "${KERNPRESS_ARCH}")
  add_library(kernpress::core ALIAS kernpress_core)
  include(cmake/install.cmake)
endif()

if(KERNPRESS_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(KERNPRESS_BENCHMARKS)
  add_subdirectory(bench/cpp)
endif()
