// The context of the manual's CUDA snippets. In a template that nothing uses, they compile no kernels.
#include <tgraph/cuda/cuda.hpp>

#if __has_include(<mpi.h>) && __has_include(<nccl.h>)
#include <tgraph/cuda/nccl.hpp>
#define WITH_NCCL
#endif

namespace tg = tgraph;
struct Signum;
struct Hypotenuse;

template <class>
struct Unused {
#include "cuda/opening-a-gpu"

  void extras() {
#include "cuda/your-own-rules-and-ops"
  }

#ifdef WITH_NCCL
  void ranks(int ordinal) {
#include "cuda/ranks"
  }
#endif
};
