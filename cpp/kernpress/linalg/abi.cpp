#include "kernpress/linalg/abi.hpp"

template <>
bool kernpress::detail::eigen_version_and_alignment_match_the_core<KERNPRESS_EIGEN_ABI>() {
  return true;
}
