// Matrices pass between the core and its caller, so both must have one Eigen, set to allocate in
// one way. Where they do not, linking fails on the name below, before memory can be corrupted.
#pragma once

#include <Eigen/Core>

#define KERNPRESS_EIGEN_ABI \
  EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION, EIGEN_DEFAULT_ALIGN_BYTES, EIGEN_MALLOC_ALREADY_ALIGNED

namespace kernpress::detail {

template <int Major, int Minor, int Alignment, bool PlainMalloc>
bool eigen_version_and_alignment_match_the_core();

// The core defines only the specialisation for its own settings.
template <>
bool eigen_version_and_alignment_match_the_core<KERNPRESS_EIGEN_ABI>();

// Not inline: each translation unit must make its own call.
[[maybe_unused]] static const bool abi_checked =
    eigen_version_and_alignment_match_the_core<KERNPRESS_EIGEN_ABI>();

}  // namespace kernpress::detail
