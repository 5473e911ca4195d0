cmake_minimum_required(VERSION 4.4)
project(shrink LANGUAGES CXX)

find_package(bitmill 0.1 REQUIRED)
add_executable(shrink shrink.cpp)
target_link_libraries(shrink PRIVATE bitmill::bitmill)
