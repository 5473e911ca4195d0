# The libraries that the layers from containers/ up use.
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
find_package(LibArchive REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_library(CLD2_LIBRARY cld2 REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
target_include_directories(bitmill_settings SYSTEM INTERFACE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(bitmill_settings INTERFACE
  nlohmann_json::nlohmann_json CURL::libcurl PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::CRYPTO
  LibArchive::LibArchive ${CSV_LIBRARY} ${CLD2_LIBRARY})
