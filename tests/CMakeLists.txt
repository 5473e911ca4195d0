if(CMAKE_CROSSCOMPILING)
  # Debian has GoogleTest compiled for the host only, and its source here.
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  foreach(library gtest gtest_main gmock)
    target_compile_options(${library} PRIVATE -O0)
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()

add_library(bitmill_test_settings INTERFACE)
target_include_directories(bitmill_test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bitmill_test_settings INTERFACE GTest::gmock GTest::gtest_main)
# Test code is slow to optimize and quick to run.
target_compile_options(bitmill_test_settings INTERFACE -O0)

# One program for each folder, linked with the layers that it exercises.
function(bitmill_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  bitmill_group_by_folder(${folder}_test)
  bitmill_link(${folder}_test ${ARGN})
  target_link_libraries(${folder}_test PRIVATE bitmill_test_settings)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=50")
endfunction()

bitmill_test(formats base simd formats)
bitmill_test(kernels base simd formats kernels)
bitmill_test(methods base simd formats kernels methods)
if(BITMILL_KERNELS_ONLY)
  return()
endif()

find_package(rapidcheck REQUIRED)
link_libraries(rapidcheck)

set(model_layers base simd formats kernels containers text model)
bitmill_test(base base)
bitmill_test(containers base simd formats kernels containers)
bitmill_test(text base simd formats kernels containers text)
bitmill_test(model ${model_layers})
bitmill_test(pipeline ${BITMILL_JOB_LAYERS})

if(NOT BITMILL_SANITIZE)  # The sanitizers cannot follow the emulator from stack to stack.
  bitmill_test(cuda ${BITMILL_JOB_LAYERS})
  set_source_files_properties(cuda/emulated_driver.cpp cuda/warps.cpp PROPERTIES
    COMPILE_OPTIONS "-O1;-fno-strict-aliasing")
endif()
if(BITMILL_CUDA)
  add_executable(cuda_products ${PROJECT_SOURCE_DIR}/bench/cuda_products.cpp)
  bitmill_link(cuda_products ${model_layers})
  target_include_directories(cuda_products PRIVATE .)
endif()

# Every build lists it, for clang-tidy's sake, and only that of `make fuzz` can link it.
add_executable(fuzz_parsers EXCLUDE_FROM_ALL fuzz/main.cpp fuzz/parsers.cpp)
bitmill_group_by_folder(fuzz_parsers)
bitmill_link(fuzz_parsers base simd formats kernels containers text)
target_include_directories(fuzz_parsers PRIVATE .)

add_executable(write_tiny_model support/write_tiny_model.cpp)
bitmill_link(write_tiny_model base simd formats kernels containers text)
target_link_libraries(write_tiny_model PRIVATE bitmill_test_settings)
add_test(NAME program COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/quantize_and_run.sh ${PROJECT_BINARY_DIR})

if(NOT BITMILL_SANITIZE)
  add_test(NAME example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build_example.sh ${PROJECT_BINARY_DIR})
endif()
# That test builds it outside the tree. This is for clang-tidy's sake.
add_executable(shrink EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/shrink.cpp)
target_link_libraries(shrink PRIVATE bitmill::bitmill)

add_executable(run_job EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/run_job.cpp)
target_link_libraries(run_job PRIVATE bitmill::bitmill)

add_test(NAME source_layout COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR}/src "-DFOLDERS=${BITMILL_LAYERS}"
  -P ${CMAKE_CURRENT_SOURCE_DIR}/source_layout.cmake)
