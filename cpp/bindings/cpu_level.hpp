// The highest instruction set that this processor runs. Both the build and the import ask.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace kernpress::cpu {

#ifdef __x86_64__
// __builtin_cpu_supports would need a runtime library that clang-cl does not link.
struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  explicit Leaf(unsigned number) { __get_cpuid_count(number, 0, &eax, &ebx, &ecx, &edx); }
};

inline bool has(unsigned flags, unsigned expected) { return (flags & expected) == expected; }

// Which registers the operating system preserves. Needs OSXSAVE.
inline unsigned saved_registers() {
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

inline bool saves_avx512_registers() {
#ifdef __APPLE__
  // macOS sets their bits in XCR0 only once a thread has used them.
  int available = 0;
  size_t size = sizeof available;
  return sysctlbyname("hw.optional.avx512f", &available, &size, nullptr, 0) == 0 && available;
#else
  constexpr unsigned kAvx512Registers = 0xe0;
  return has(saved_registers(), kAvx512Registers);
#endif
}

// 0 for the baseline, 1 for x86-64-v3 and 2 for x86-64-v4.
inline int highest_level() {
  constexpr unsigned kAvxRegisters = 0x06;
  const Leaf basic(1), structured(7), extended(0x80000001);
  const bool v3 = has(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) &&
                  has(structured.ebx, bit_AVX2 | bit_BMI | bit_BMI2) &&
                  has(extended.ecx, bit_LZCNT) && has(saved_registers(), kAvxRegisters);
  if (!v3) return 0;
  const bool v4 = has(structured.ebx,
                      bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW | bit_AVX512CD) &&
                  saves_avx512_registers();
  return v4 ? 2 : 1;
}
#else
inline int highest_level() { return 0; }
#endif

}  // namespace kernpress::cpu
