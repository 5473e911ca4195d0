# Included in llama.cpp's build by peers.sh. Its option parser, chat templates and HTTP client do
# none of the work that is compared, and optimizing them takes longer than all the rest.
cmake_language(DEFER CALL target_compile_options llama-common PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options cpp-httplib PRIVATE -O0)
