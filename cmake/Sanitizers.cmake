# The options of `make sanitize`, which spends far longer compiling than running.
set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1")
add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined)

# The kernels are inlined and unrolled thousands of times over, and take minutes to compile unless
# their checks fold away or are calls. They keep those of every address, array index and shift.
set(BITMILL_VECTORIZED_FLAGS -O1 -g0 -fno-sanitize=undefined -fsanitize=bounds,shift
  -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0)
