// Reduces gradients during the backward pass. They lie in the order in which that finishes them, so those of
// a layer are one stretch of their buffer, which goes out while the next layer's are being made.
#pragma once

#include <tgraph/comm/reducer.hpp>
#include <tgraph/shard/collectives.hpp>
#include <tgraph/tensor/store.hpp>

namespace tgraph::detail {

class Buckets {
 public:
  /// `along` is the graph's overlapped axis.
  Buckets(const Graph& graph, const Store& gradients, Transport& ranks, Group along,
          std::span<std::byte> inbox)
      : gradients_(gradients), reducer_(ranks, along, inbox, gradients.layout.entries().size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      if (!is_overlapped(graph, id)) continue;
      PerDType<int> places{};
      for (const auto [parameter, offset, layer] : gradients.layout.entries()) {
        const int group = graph.parameters[parameter].group;
        const Slot& slot = gradients.slot(parameter);
        const int place = places[slot.dtype] += slot.held ? 1 : 0;
        if (group != bucket_group(graph, id) || slot.padded_count() == 0) continue;
        Index inner = 1;
        for (int p = 1; p < slot.layers; ++p) inner *= slot.sizes[p];
        tensors_.push_back({parameter, group, layer / inner, slot.dtype, offset, slot.padded_count(), place});
      }
    }
    std::ranges::sort(tensors_, {},
                      [](const Tensor& tensor) { return std::pair(tensor.dtype, tensor.offset); });
  }

  /// One of the parameter's outermost layers is whole, or with `none` all of it.
  void mark(int parameter, Index layer) {
    for (Tensor& tensor : tensors_) {
      if (tensor.parameter == parameter && (layer == none || tensor.layer == layer))
        tensor.state = State::whole;
    }
  }

  /// Starts on what is whole, but for short stretches, which may yet grow.
  void send(Index least_bytes = Index{256} << 10) {
    for (auto first = tensors_.begin(), end = first; first != tensors_.end(); first = end) {
      end = first + 1;
      if (first->state != State::whole) continue;
      Index count = first->count;
      for (; end != tensors_.end() && end->state == State::whole && end->dtype == first->dtype &&
             end->place == first->place + (end - first);
           ++end)
        count += end->count;
      const Index size = size_of(first->dtype);
      if (count * size < least_bytes) continue;
      reducer_.add(gradients_.buffers[first->dtype].data() + first->offset * size, count * size,
                   first->dtype);
      for (Tensor& tensor : std::span(first, end)) tensor.state = State::sent;
    }
    reducer_.advance();
  }

  /// Between the tasks of a kernel, which must not throw.
  void advance() noexcept {
    try {
      if (!error_) reducer_.advance();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  /// Returns when the group's gradients are reduced.
  void complete(int group) {
    if (error_) std::rethrow_exception(error_);
    for (Tensor& tensor : tensors_) {
      if (tensor.group == group && tensor.state == State::open) tensor.state = State::whole;
    }
    send(0);
    reducer_.finish();
    for (Tensor& tensor : tensors_) tensor.state = tensor.group == group ? State::open : tensor.state;
  }

  /// After a run that has failed.
  void abandon() noexcept {
    reducer_.abandon();
    for (Tensor& tensor : tensors_) tensor.state = State::open;
    error_ = nullptr;
  }

 private:
  enum class State : std::uint8_t { open, whole, sent };

  /// One layer of one gradient.
  struct Tensor {
    int parameter = 0, group = 0;
    Index layer = 0;
    DType dtype = DType::f32;
    Index offset = 0, count = 0;
    // In its buffer. A shard between two tensors parts them on all ranks, also where it is empty.
    int place = 0;
    State state = State::open;
  };

  const Store& gradients_;
  Reducer reducer_;
  std::vector<Tensor> tensors_;
  std::exception_ptr error_;
};

}  // namespace tgraph::detail
