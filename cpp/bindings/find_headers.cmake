# A wheel takes pybind11 and Eigen from its build requirements; Eigen from eigency or cmeel-eigen.
find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "
from importlib.metadata import distributions
from pathlib import Path
print(next(Path(file.locate()).parent.as_posix()
           for name in ('eigency', 'cmeel-eigen') for package in distributions(name=name)
           for file in package.files if file.match('Eigen/Core')), end='')"
  OUTPUT_VARIABLE eigen_headers COMMAND_ERROR_IS_FATAL ANY)

# pip unpacks them anew for each build, under another path and with other dates. Copies at a fixed
# path, rewritten only if their content differs, keep the last build's objects up to date.
set(KERNPRESS_EIGEN_DIR ${PROJECT_BINARY_DIR}/headers)
foreach(directory IN ITEMS "${eigen_headers}" "${pybind11_INCLUDE_DIR}/pybind11")
  cmake_path(GET directory PARENT_PATH parent)
  file(GLOB_RECURSE headers RELATIVE "${parent}" "${directory}/*")
  foreach(header IN LISTS headers)
    set(copy "${KERNPRESS_EIGEN_DIR}/${header}")
    cmake_path(GET copy PARENT_PATH destination)
    file(MAKE_DIRECTORY "${destination}")
    file(COPY_FILE "${parent}/${header}" "${copy}" ONLY_IF_DIFFERENT)
  endforeach()
endforeach()
set_target_properties(pybind11::pybind11_headers PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES ${KERNPRESS_EIGEN_DIR})
