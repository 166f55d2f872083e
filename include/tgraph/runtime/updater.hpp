// A trainer's gradients and optimizer state, and the passes over them: reduce, norm and update.
#pragma once

#include <functional>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/cpu/sweep.hpp>
#include <tgraph/runtime/weights.hpp>

namespace tgraph::detail {

/// What one sweep works on.
struct SweepCall {
  DType dtype = DType::f32;
  Index step = 1;
  double gradient_scale = 1;
  std::byte* weights = nullptr;
  const std::byte* gradients = nullptr;
  std::byte* state = nullptr;
  Index state_stride = 0;
  std::span<const Segment> segments;
  Executor* executor = nullptr;
};

template <UpdateRule Rule>
void sweep_with(const void* rule, const SweepCall& call) {
  const auto sweep = [&]<class T>(T /*type*/) {
    cpu::sweep(*static_cast<const Rule*>(rule), call.step, call.gradient_scale,
               reinterpret_cast<T*>(call.weights), reinterpret_cast<const T*>(call.gradients),
               reinterpret_cast<T*>(call.state), call.state_stride, call.segments, *call.executor);
  };
  call.dtype == DType::f32 ? sweep(f32{}) : sweep(f64{});
}

/// An update rule whose type is erased, so that one program serves every optimizer.
struct AnyRule {
  const void* rule = nullptr;
  void (*sweep)(const void* rule, const SweepCall&) = nullptr;
};

class Updater {
 public:
  Updater(const Graph& graph, const WeightStore& weights, int slots, double clip,
          const std::vector<std::string>& no_decay)
      : weights_(weights), clip_(clip) {
    check_non_negative("bind", "clip", clip);
    const ParameterLayout& layout = weights.layout;
    Marks decays(graph.parameters.size());
    for (int i = 0; i < decays.size(); ++i) decays[i] = static_cast<char>(layout.slots()[i].is_matrix());
    for (const std::string& name : no_decay) decays[weights.find(name)] = false;
    const Marks never(decays.size());
    for (const Argument& parameter : graph.parameters) {
      if (parameter.group == none) continue;
      while (groups_.size() <= parameter.group) groups_.add({});
      const auto peers = [&](bool cut_alike) {
        Marks chosen;
        for (const Argument& other : graph.parameters) {
          chosen.add(static_cast<char>(other.group == parameter.group &&
                                       (!cut_alike || other.shards == parameter.shards)));
        }
        return chosen;
      };
      Members& group = groups_[parameter.group];
      if (!group.runs_by_shards.contains(parameter.shards))
        group.runs_by_shards[parameter.shards] = layout.segments(peers(true), never);
      if (!group.runs.empty()) continue;
      const DType dtype = group.dtype = parameter.dtype;
      group.runs = layout.segments(peers(false), never);
      group.segments = layout.segments(peers(false), decays);
      if (gradients_[dtype].data() != nullptr) continue;
      // Padding stays zero, so the passes can run across it.
      gradients_[dtype] = Memory::zeros(weights.buffers[dtype].size(), "the gradients");
      state_[dtype] = Memory::zeros(slots * weights.buffers[dtype].size(), "the optimizer's state");
    }
  }

  [[nodiscard]] RawView gradient(int parameter) const {
    const Slot& slot = weights_.layout.slots()[parameter];
    return slot.view(gradients_[slot.dtype].data());
  }

  void all_reduce(int group, Communicator& communicator, Group ranks, bool takes_part) const {
    const DType dtype = groups_[group].dtype;
    for (const Segment& run : groups_[group].runs) {
      communicator.all_reduce(ranks, gradients_[dtype].data() + run.offset * size_of(dtype),
                              takes_part ? run.count : 0, dtype, Reduction::sum);
    }
  }

  /// Of the group's parameters that are cut by the axes in `shards`.
  [[nodiscard]] double square_norm(int group, unsigned shards, Executor& executor) const {
    const auto norm = [&]<class T>(T /*type*/) {
      double sum = 0;
      const auto* data = reinterpret_cast<const T*>(gradients_[dtype_of<T>].data());
      for (const Segment& run : groups_[group].runs_by_shards.at(shards))
        sum += cpu::square_norm(data + run.offset, run.count, executor);
      return sum;
    };
    return groups_[group].dtype == DType::f32 ? norm(f32{}) : norm(f64{});
  }

  /// `square_norm` is that of all groups together. Clipping is PyTorch's `clip_grad_norm_`.
  void update(int group, AnyRule rule, Index step, double square_norm, Executor& executor) const {
    const DType dtype = groups_[group].dtype;
    const double scale = clip_ > 0 ? std::min(clip_ / (std::sqrt(square_norm) + 1e-6), 1.0) : 1.0;
    rule.sweep(rule.rule,
               {dtype, step, scale, weights_.buffers[dtype].data(), gradients_[dtype].data(),
                state_[dtype].data(), weights_.layout.elements(dtype), groups_[group].segments, &executor});
  }

 private:
  struct Members {
    DType dtype = DType::f32;
    std::vector<Segment> runs;      // as long as they can be
    std::vector<Segment> segments;  // the same elements, cut where decay changes
    std::map<unsigned, std::vector<Segment>> runs_by_shards;
  };

  const WeightStore& weights_;
  double clip_;
  Table<Members> groups_;
  PerDType<Memory> gradients_;
  PerDType<Memory> state_;
};

}  // namespace tgraph::detail
