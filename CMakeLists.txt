cmake_minimum_required(VERSION 4.4)
project(bitmill VERSION 0.1.0 LANGUAGES CXX)

option(BITMILL_CUDA "Build the CUDA back end, for Ampere and later" OFF)
option(BITMILL_PYTHON "Build the Python module; pip sets this" OFF)
option(BITMILL_TESTS "Build the tests" OFF)
option(BITMILL_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(BITMILL_FUZZ "Build the fuzzer of the parsers, with Clang" OFF)
option(CMAKE_UNITY_BUILD "Compile each folder as one file: quicker once, slower to edit" ON)
option(BITMILL_KERNELS_ONLY "Build only the mathematics, which needs no compiled library" OFF)

# The newest packaged cross compiler is GCC 15, which the kernels' tests on Arm make do with.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
   AND NOT BITMILL_KERNELS_ONLY)
  message(FATAL_ERROR "bitmill needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is "
    "${CMAKE_CXX_COMPILER_VERSION}. Name another in CXX, with a new build folder.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The same objects make the program, the library and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# pip has no way to name a system's libraries. It is not given sudo for that.
if(SKBUILD)
  execute_process(COMMAND sh -c "[ $(id -u) != 0 ] || make packages" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

include(cmake/Layers.cmake)
if(BITMILL_SANITIZE)
  include(cmake/Sanitizers.cmake)
elseif(BITMILL_FUZZ)
  include(cmake/Fuzzer.cmake)
endif()

# In order: each folder may use only those before it.
bitmill_layer(base)
bitmill_layer(simd)
bitmill_layer(formats)
bitmill_layer(kernels)
if(BITMILL_CUDA)
  include(cmake/Cuda.cmake)
endif()
if(NOT BITMILL_KERNELS_ONLY)
  include(cmake/Libraries.cmake)
  bitmill_layer(containers)
  bitmill_layer(text)
  bitmill_layer(model)
endif()
bitmill_layer(methods)
if(NOT BITMILL_KERNELS_ONLY)
  bitmill_layer(eval)
  bitmill_layer(pipeline)
  include(cmake/BuiltInText.cmake)

  include(cmake/Products.cmake)
endif()

if(BITMILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
