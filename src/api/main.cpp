#include <bitmill/jobs.h>

int main(int argc, char** argv) { return bitmill::run_program({argv, argv + argc}); }
