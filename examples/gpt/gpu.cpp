// Loads the module, which the run path finds beside the program.
#include "gpu.hpp"

#include <dlfcn.h>

namespace gpt {

Gpu open_gpu(const char* products, bool under_mpi) {
  void* const module = dlopen("libgpt_cuda.so", RTLD_NOW);
  void* const entry = module == nullptr ? nullptr : dlsym(module, "gpt_open_gpu");
  if (entry == nullptr)
    tgraph::detail::fail("--device cuda needs a build with nvcc on PATH, and CUDA's libraries: ", dlerror(),
                         ".");
  Gpu gpu;
  reinterpret_cast<decltype(&gpt_open_gpu)>(entry)(products, under_mpi, &gpu);
  return gpu;
}

}  // namespace gpt
