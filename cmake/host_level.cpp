// Prints the building machine's instruction set, as an index, for levels.cmake.
#include <cstdio>

#include "../cpp/bindings/cpu_level.hpp"

int main() { std::printf("%d", kernpress::cpu::highest_level()); }
