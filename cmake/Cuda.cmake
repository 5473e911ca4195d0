# The CUDA back end's kernel and driver. The rest of it is plain C++, and is always built.
#
# Ampere's machine code also runs on Ada, and its PTX is compiled at start for GPUs after Hopper.
set(BITMILL_NVCC_FLAGS
  "-gencode=arch=compute_80,code=[sm_80,compute_80]" "-gencode=arch=compute_90a,code=sm_90a"
  CACHE STRING "The GPUs to build for, and any other options for nvcc")

find_package(CUDAToolkit 12.1 REQUIRED)

option(BITMILL_OPTIMIZE_CUDA "Optimize the GPU's code, which takes minutes" ON)
if(NOT BITMILL_OPTIMIZE_CUDA AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
  list(APPEND BITMILL_NVCC_FLAGS --Ofast-compile=max)
endif()

# CUDA 13.0 takes neither C++23 nor GCC 16, so the kernel and the headers that it includes are C++20.
# It has a command of its own, which keeps that older compiler's libraries out of the link.
find_program(BITMILL_CUDA_HOST_COMPILER NAMES $ENV{CUDAHOSTCXX} g++-15 g++-14 g++-13 g++-12 REQUIRED)
set(kernel ${PROJECT_SOURCE_DIR}/src/kernels/cuda/interpreter.cu)
add_custom_command(OUTPUT interpreter.o DEPENDS ${kernel} DEPFILE interpreter.d VERBATIM
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${BITMILL_CUDA_HOST_COMPILER}
    -std=c++20 -O2 --threads 0
    --expt-relaxed-constexpr ${BITMILL_NVCC_FLAGS} -Xcompiler=-fPIC,-fvisibility=hidden
    -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
    -MD -MF interpreter.d -c ${kernel} -o interpreter.o)
add_library(bitmill_interpreter STATIC interpreter.o)
set_target_properties(bitmill_interpreter PROPERTIES LINKER_LANGUAGE CXX)

# Only this file differs, so that switching the option rebuilds little. The runtime is linked in and
# the other libraries are opened when needed, so the program starts without any part of CUDA.
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE cuda_headers)
set_source_files_properties(src/kernels/cuda/driver.cpp PROPERTIES
  COMPILE_DEFINITIONS BITMILL_CUDA COMPILE_OPTIONS "${cuda_headers}")
target_link_libraries(bitmill_kernels INTERFACE bitmill_interpreter CUDA::cudart_static)
target_link_options(bitmill_kernels INTERFACE "LINKER:-rpath,$<TARGET_FILE_DIR:CUDA::cudart_static>")
