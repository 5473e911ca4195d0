# A toolchain file: conda-forge's cross compiler in ARM_TOOLS, and qemu to run what it makes.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(target aarch64-conda-linux-gnu)
set(CMAKE_C_COMPILER $ENV{ARM_TOOLS}/bin/${target}-gcc)
set(CMAKE_CXX_COMPILER $ENV{ARM_TOOLS}/bin/${target}-g++)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
# The plainest processor with the dot product instructions.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a76 -L $ENV{ARM_TOOLS}/${target}/sysroot)
# Debian's headers are the same for every processor, and come after the compiler's own.
set(CMAKE_CXX_FLAGS_INIT "-Wno-psabi -idirafter /usr/include")
