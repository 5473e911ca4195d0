# Turns the folders of src/ into object libraries, and links programs from them.
find_package(Threads REQUIRED)

add_library(bitmill_settings INTERFACE)
target_include_directories(bitmill_settings INTERFACE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
# Without contraction, a multiply and an add fuse only where the source says so.
target_compile_options(bitmill_settings INTERFACE -Wall -Wextra -ffp-contract=off -fno-math-errno)
target_compile_definitions(bitmill_settings INTERFACE BITMILL_VERSION="${PROJECT_VERSION}")
target_link_libraries(bitmill_settings INTERFACE Threads::Threads)
if(BITMILL_KERNELS_ONLY)
  target_compile_definitions(bitmill_settings INTERFACE FMT_HEADER_ONLY)
else()
  find_package(fmt 9 REQUIRED)
  target_link_libraries(bitmill_settings INTERFACE fmt::fmt)
endif()

# Least demanding first: see bitmill_link.
set(BITMILL_ISAS scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND BITMILL_ISAS avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND BITMILL_ISAS neon)
endif()
if(BITMILL_KERNELS_ONLY)  # For tests under emulation, which leave the scalar kernels out.
  set(BITMILL_FLAGS_scalar -O0)
endif()
set(BITMILL_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(BITMILL_FLAGS_avx512 ${BITMILL_FLAGS_avx2}
  -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512bf16)
set(BITMILL_FLAGS_neon -march=armv8.2-a+dotprod)

# Most of a file's compile time goes to library templates that its neighbours use too. Where
# CMAKE_UNITY_BUILD is on, a folder's files are compiled as one, as scripts/tidy.py checks them.
function(bitmill_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# A file named *.simd.cpp is compiled once for each instruction set, in a namespace of that name.
macro(bitmill_layer name)
  list(APPEND BITMILL_LAYERS ${name})
  file(GLOB_RECURSE plain CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  list(FILTER plain EXCLUDE REGEX "/main\\.cpp$")
  set(vectorized ${plain})
  list(FILTER plain EXCLUDE REGEX "\\.simd\\.cpp$")
  list(FILTER vectorized INCLUDE REGEX "\\.simd\\.cpp$")
  if(plain)
    add_library(bitmill_${name} OBJECT ${plain})
    bitmill_group_by_folder(bitmill_${name})
    target_link_libraries(bitmill_${name} PRIVATE bitmill_settings)
  endif()
  if(vectorized)
    foreach(isa ${BITMILL_ISAS})
      add_library(bitmill_${name}_${isa} OBJECT ${vectorized})
      target_link_libraries(bitmill_${name}_${isa} PRIVATE bitmill_settings)
      set_target_properties(bitmill_${name}_${isa} PROPERTIES UNITY_BUILD OFF)
      target_compile_options(bitmill_${name}_${isa} PRIVATE
        ${BITMILL_FLAGS_${isa}} ${BITMILL_VECTORIZED_FLAGS})
      string(TOUPPER ${isa} upper)
      target_compile_definitions(bitmill_${name}_${isa} PRIVATE BITMILL_ISA=${isa} BITMILL_${upper})
    endforeach()
  endif()
endmacro()

# Links the named layers into a program. Of an inline function's copies the linker keeps the first,
# so objects go in from the plainest instruction set up: shared code never needs a newer one.
function(bitmill_link program)
  list(TRANSFORM BITMILL_ISAS PREPEND _ OUTPUT_VARIABLE suffixes)
  foreach(suffix "" ${suffixes})
    foreach(layer ${ARGN})
      if(TARGET bitmill_${layer}${suffix})
        target_link_libraries(${program} PRIVATE bitmill_${layer}${suffix})
      endif()
    endforeach()
  endforeach()
  target_link_libraries(${program} PRIVATE bitmill_settings)
endfunction()
