find_package(benchmark REQUIRED)

add_executable(kernpress_bench main.cpp tiles.cpp sums.cpp ldlt.cpp fit.cpp)
target_link_libraries(kernpress_bench PRIVATE kernpress::core benchmark::benchmark)
target_compile_options(kernpress_bench PRIVATE -ffp-contract=fast)

add_executable(kernpress_fit fit_file.cpp)
target_link_libraries(kernpress_fit PRIVATE kernpress::core)
