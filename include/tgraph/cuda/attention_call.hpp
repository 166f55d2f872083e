// Which kernel runs a call of attention: cuDNN's where products round to 16 bits and it has a plan, and
// otherwise the tiled one.
#pragma once

#include <tgraph/cuda/attention.hpp>
#include <tgraph/cuda/attention_slices.hpp>
#include <tgraph/cuda/launcher.hpp>
#include <tgraph/lower/registry.hpp>

namespace tgraph::detail::cuda {

template <class Driver, class T, bool IsForward>
class AttentionCall {
 public:
  /// cuDNN computes in `Type`, if that is 16 bits wide.
  template <DType Type>
  static void set(Kernel& kernel) {
    kernel.run = [](const Call& call) { run(call, Type); };
    kernel.scratch = [](const Call& call, int /*workers*/) { return scratch_bytes(call, Type); };
  }

 private:
  static constexpr int widest = sizeof(T) == 4 ? 256 : 64;

  static bool tries_cudnn(const AttentionProblem& problem, DType type) {
    return Driver::has_cudnn && std::same_as<T, f32> && is_narrow(type) && AttentionSlices::suit(problem);
  }

  static Index scratch_bytes(const Call& call, DType type) {
    const AttentionProblem problem = attention_of(call);
    // Here, and not in `refuses`, so that all ranks stop in bind and none in the middle of a step.
    if (const Index width = std::max(problem.features, problem.values); width > widest) {
      fail("tgraph::bind: a head of attention has ", width, " features, but the CUDA kernel for ",
           name_of(dtype_of<T>), " takes at most ", Index{widest}, ". Use more heads.");
    }
    return std::max(
        IsForward ? 0 : problem.items * problem.queries.size * Index{sizeof(QueryStatistics<T>)},
        tries_cudnn(problem, type) ? AttentionSlices::scratch_bytes(problem, IsForward, type) : 0);
  }

  static void run(const Call& call, DType type) {
    auto& queue = static_cast<Launcher<Driver>&>(*call.queue);
    const AttentionProblem problem = attention_of(call);
    if constexpr (Driver::has_cudnn) {
      if (tries_cudnn(problem, type) &&
          AttentionSlices(problem, IsForward, type).run(queue, call.scratch, call.scratch_bytes))
        return;
    }
    run_tiles<64>(queue, problem, reinterpret_cast<QueryStatistics<T>*>(call.scratch));
  }

  /// With the narrowest tiles that hold a head.
  template <int Width>
  static void run_tiles(Launcher<Driver>& queue, const AttentionProblem& problem, QueryStatistics<T>* sums) {
    using enum AttentionPass;
    if constexpr (Width < widest) {
      if (std::max(problem.features, problem.values) > Width)
        return run_tiles<2 * Width>(queue, problem, sums);
    }
    if constexpr (IsForward) {
      queue.launch(AttentionTiles<T, Width, output>{problem, nullptr});
    } else {
      queue.launch(AttentionTiles<T, Width, statistics>{problem, sums});
      if (problem.results[0].data != nullptr)
        queue.launch(AttentionTiles<T, Width, of_queries>{problem, sums});
      if (problem.results[1].data != nullptr || problem.results[2].data != nullptr)
        queue.launch(AttentionTiles<T, Width, of_keys>{problem, sums});
    }
  }
};

template <class Driver, class T, bool IsForward>
void set_attention(Kernel& kernel, Products products) {
  using Chosen = AttentionCall<Driver, T, IsForward>;
  products == Products::bf16  ? Chosen::template set<DType::bf16>(kernel)
  : products == Products::f16 ? Chosen::template set<DType::f16>(kernel)
                              : Chosen::template set<DType::f32>(kernel);
}

}  // namespace tgraph::detail::cuda
