# The options of `make fuzz`, which needs Clang. The vector code gives no coverage to steer by, and
# `make sanitize` checks it.
set(CMAKE_CXX_FLAGS_RELEASE -g1)  # A long run repays -O1 in CMAKE_CXX_FLAGS.
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
set(BITMILL_VECTORIZED_FLAGS -O0 -g0 -fno-sanitize=all -Wno-psabi)
