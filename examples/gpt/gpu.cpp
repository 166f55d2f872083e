// Loads the module, which the run path finds beside the program.
#include "gpu.hpp"

#include <dlfcn.h>

#include "base.hpp"

namespace gpt {

void open_gpu(const GpuRequest& request, Gpu& opened) {
  void* const module = dlopen("libgpt_cuda.so", RTLD_NOW);
  void* const entry = module == nullptr ? nullptr : dlsym(module, "gpt_open_gpu");
  if (entry == nullptr)
    fail("--device cuda needs a build with nvcc on PATH, and CUDA's libraries: ", dlerror(), ".");
  reinterpret_cast<decltype(&gpt_open_gpu)>(entry)(&request, &opened);
}

}  // namespace gpt
