# Checks the two rules of src/: a folder includes only from itself and those before it in FOLDERS,
# and only simd/ knows a processor's instructions, and one header a GPU's.
cmake_minimum_required(VERSION 4.4)

set(intrinsics
  "_mm[0-9]*_[a-z]" "__m(64|128|256|512|mask)" "__builtin_(ia32|aarch64|neon)_"
  "intrin\\.h" "arm_[a-z]+\\.h" "(int|float)[0-9]+x[0-9x]+_t" "[^a-z_]v[a-z0-9_]+_[fsu](8|16|32|64)\\(")
list(JOIN intrinsics "|" intrinsics)

file(GLOB_RECURSE files RELATIVE ${SOURCE} ${SOURCE}/*.cpp ${SOURCE}/*.h ${SOURCE}/*.cu ${SOURCE}/*.cuh)
if(NOT files)
  message(FATAL_ERROR "${SOURCE} has no source files")
endif()

foreach(file ${files})
  string(REGEX MATCH "^[^/]+" folder ${file})
  list(FIND FOLDERS ${folder} place)
  if(place EQUAL -1)
    message(SEND_ERROR "${file}: its folder is not listed in CMakeLists.txt")
  endif()

  file(STRINGS ${SOURCE}/${file} includes REGEX "^ *# *include *\"")
  foreach(include ${includes})
    string(REGEX REPLACE "^[^\"]*\"([^/\"]*).*" "\\1" used "${include}")
    list(FIND FOLDERS ${used} used_place)
    if(used_place EQUAL -1 OR used_place GREATER place)
      message(SEND_ERROR "${file}: ${include} is not from ${folder}/ or a folder before it")
    endif()
  endforeach()

  file(STRINGS ${SOURCE}/${file} lines REGEX "${intrinsics}")
  if(lines AND NOT folder STREQUAL "simd")
    message(SEND_ERROR "${file}: intrinsics belong in simd/: ${lines}")
  endif()

  file(STRINGS ${SOURCE}/${file} lines REGEX "[^a-z_]asm[ (]|__sync|__shfl|threadIdx|blockIdx")
  if(lines AND file MATCHES "^kernels/cuda/" AND NOT file MATCHES "/ptx.cuh$")
    message(SEND_ERROR "${file}: a GPU's instructions belong in ptx.cuh: ${lines}")
  endif()
endforeach()
