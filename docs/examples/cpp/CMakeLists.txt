cmake_minimum_required(VERSION 3.21)
project(fit LANGUAGES CXX)

find_package(kernpress 0.1 REQUIRED)

add_executable(fit fit.cpp)
target_link_libraries(fit PRIVATE kernpress::core)
