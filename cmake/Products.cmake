# What is installed: the program and the library, or the Python module.
find_package(CLI11 2.1 REQUIRED)
set(BITMILL_JOB_LAYERS ${BITMILL_LAYERS})
bitmill_layer(cli)
bitmill_layer(api)
target_link_libraries(bitmill_cli PRIVATE CLI11::CLI11)
# Parsing and printing take no time to run, and long to optimize.
target_compile_options(bitmill_cli PRIVATE -O0)

add_executable(bitmill src/api/main.cpp)
bitmill_link(bitmill ${BITMILL_LAYERS})

# Shared, because an archive would lose the order of objects that bitmill_link needs.
add_library(bitmill_library SHARED)
add_library(bitmill::bitmill ALIAS bitmill_library)
bitmill_link(bitmill_library ${BITMILL_LAYERS})
set_target_properties(bitmill_library PROPERTIES OUTPUT_NAME bitmill EXPORT_NAME bitmill
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(bitmill_library INTERFACE cxx_std_23)
target_include_directories(bitmill_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

if(BITMILL_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind)
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS python/core.cpp)
  bitmill_link(_core ${BITMILL_LAYERS})
  # The process may already hold the system's C++ library, which is older than this compiler's.
  target_link_options(_core PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL>)
  install(TARGETS _core DESTINATION bitmill COMPONENT python EXCLUDE_FROM_ALL)
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/bitmill)
write_basic_package_version_file(bitmill-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS bitmill)
install(TARGETS bitmill_library EXPORT bitmill)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT bitmill NAMESPACE bitmill:: FILE bitmill-config.cmake DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/bitmill-config-version.cmake DESTINATION ${package})
