#include <tgraph/cuda/cuda.hpp>

const char* no_error() { return cudaGetErrorString(cudaSuccess); }
