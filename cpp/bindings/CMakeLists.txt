include(${PROJECT_SOURCE_DIR}/cmake/levels.cmake)
kernpress_choose_levels(levels)
set(arch_avx2 x86-64-v3)
set(arch_avx512 x86-64-v4)

pybind11_add_module(_cpu NO_EXTRAS cpu.cpp)
install(TARGETS _cpu DESTINATION kernpress/backends)

foreach(level IN LISTS levels)
  kernpress_add_core(core_${level} "${arch_${level}}")
  pybind11_add_module(_core_${level} NO_EXTRAS module.cpp)
  target_link_libraries(_core_${level} PRIVATE core_${level})
  target_compile_definitions(_core_${level} PRIVATE KERNPRESS_MODULE=_core_${level})
  # The bindings hold no numerical loops, and would otherwise be the slowest file to compile.
  target_compile_options(_core_${level} PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:$<$<CONFIG:Release>:-O1>>)
  install(TARGETS _core_${level} DESTINATION kernpress/backends)
endforeach()

install(FILES ${PROJECT_SOURCE_DIR}/cpp/kernpress/kernels/formulas.hpp DESTINATION kernpress/include)
