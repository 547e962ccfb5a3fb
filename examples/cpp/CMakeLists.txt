cmake_minimum_required(VERSION 3.22)
project(example LANGUAGES CXX)

find_package(onnxweld REQUIRED)
add_executable(example main.cpp)
target_link_libraries(example PRIVATE onnxweld::onnxweld)
