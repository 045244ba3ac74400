find_package(GTest REQUIRED)

add_executable(kernpress_tests
  test_conjugate_gradients.cpp test_landmarks.cpp test_linalg.cpp test_parallel.cpp
  test_passes.cpp test_posterior.cpp test_solve.cpp test_sums.cpp test_tiles.cpp)
target_link_libraries(kernpress_tests PRIVATE kernpress::core GTest::gtest_main)
# Most of the build is instantiating Eigen, so do that once.
set_target_properties(kernpress_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(kernpress_tests PRIVATE -Wall -Wextra)

add_test(NAME kernpress_tests COMMAND kernpress_tests)

# A caller that aligns its matrices otherwise than the core must fail to link.
file(CONFIGURE OUTPUT misaligned.cpp CONTENT [[
#define EIGEN_MAX_ALIGN_BYTES 128
#include "kernpress/linalg/types.hpp"
int main() {}
]])
add_executable(misaligned EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/misaligned.cpp)
target_link_libraries(misaligned PRIVATE kernpress::core)
add_test(NAME misaligned COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target misaligned)
set_tests_properties(misaligned PROPERTIES
  PASS_REGULAR_EXPRESSION eigen_version_and_alignment_match_the_core)
