// How a static program reads and trains `Weights`, where they lie.
#pragma once

#include <tgraph/static/steps.hpp>
#include <tgraph/static/weights.hpp>
#include <tgraph/tensor/weights.hpp>

namespace tgraph::detail::fixed {

template <class W>
inline constexpr bool is_shared_weights = false;
template <class Parameters>
inline constexpr bool is_shared_weights<Weights<Parameters>> = true;

/// What reads the parameter in a way that a quantized one does not allow; empty if nothing does.
constexpr std::string_view plain_reader(const auto& code, int parameter) {
  const auto reads = [parameter](const Address& at) {
    return at.memory == In::parameter && at.number == parameter;
  };
  for (int i = 0; i < code.steps.size(); ++i) {
    for (int k = 0; k < code.steps[i].inputs; ++k) {
      if (reads(code.steps[i].in[k]) && k != block_operand(code.steps[i])) return code.steps[i].op->name;
    }
  }
  for (int i = 0; i < code.results.size(); ++i) {
    if (reads(code.results[i].address)) return "a result";
  }
  return "";
}

/// Gives the nest a quantized operand and its loops, which count the parameter as dense, and runs it.
[[gnu::noinline]] inline void run_on_blocks(const WeightStore& store, int parameter, int operand, Index first,
                                            const Axes& loops, Nest nest) {
  const Slot& slot = store.slot(parameter);
  const Extents dense = dense_view(nullptr, slot.dtype, slot.sizes).strides;
  const auto stored = [&](Index index) {
    Index offset = 0;
    for (int p = 0; p < dense.size(); index %= dense[p++]) offset += index / dense[p] * slot.strides[p];
    return offset;
  };
  for (int i = 0; i < loops.count; ++i) {
    // A loop may join dimensions that lie apart here.
    for (auto [left, step] = loops[i]; left.most != 1;) {
      Index size = left.most;
      const Index stride = step.in[operand];
      for (const Index edge : dense) {
        if (edge > stride && edge < stride * size && stored(edge) != edge / stride * stored(stride))
          size = edge / stride;
      }
      nest.loops.push_back({{size, 0, size}, {step.in[0], step.in[1], step.in[2]}, step.out});
      nest.loops.back().in[operand] = stored(stride);
      step = Strides{}.after(size, step);
      left.most = size == 0 ? 1 : left.most / size;
    }
  }
  const bool multiplies = nest.in[1 - operand] != nullptr;
  const BlockStore& blocks = *store.blocks[parameter];
  nest.blocks = &blocks;
  nest.stored[operand] = slot.dtype;
  nest.in[operand] = blocks.origin + stored(first);
  blocks.run(nest, multiplies);
}

inline void check_stored(const WeightStore& store, int parameter, const Kept& wanted,
                         std::string_view reader) {
  const Slot& slot = store.slot(parameter);
  const auto refuse = [&](const auto&... cause) {
    fail("tgraph::bind_static: the parameter ", store.names[static_cast<std::size_t>(parameter)], cause...);
  };
  if (store.accelerator != nullptr) refuse(" is on a device. A static program runs on the CPU.");
  if (is_quantized(slot.dtype) && wanted.is_trained)
    refuse(" is held in ", name_of(slot.dtype), ", and cannot be trained. Freeze it.");
  if (is_quantized(slot.dtype) && (!reader.empty() || wanted.assigned != none))
    refuse(" is held in ", name_of(slot.dtype),
           ", which only products and look-ups read in a static program, and not ",
           reader.empty() ? "a statistic" : reader, ".");
  if (slot.dtype != wanted.dtype && !is_quantized(slot.dtype))
    refuse(" is stored as ", name_of(slot.dtype), ". A static program needs ", name_of(wanted.dtype), ".");
  for (int p = 0; p < wanted.sizes.size(); ++p) {
    if (slot.global[p] != wanted.sizes[p])
      refuse(" has the size ", slot.global[p], " where the model has ", wanted.sizes[p], ".");
  }
  if (!slot.held || slot.sizes != slot.global) refuse(" is sharded. A static program has one rank.");
}

template <class W, class Source>
  requires is_shared_weights<std::remove_const_t<W>>
class Reaching<W, Source> {
  static constexpr const auto& parameters = Source::code.parameters;

 public:
  explicit Reaching(W& weights) : store_(WeightAccess::store(weights)) {
    store_->require_own_parameters("tgraph::bind_static");
    static constexpr auto wanted = []<int... I>(std::integer_sequence<int, I...>) {
      return std::array<std::pair<Kept, std::string_view>, sizeof...(I)>{
          {{parameters[I], plain_reader(Source::code, I)}...}};
    }(std::make_integer_sequence<int, parameters.size()>{});
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      check_stored(*store_, static_cast<int>(i), wanted[i].first, wanted[i].second);
      if (!store_->blocks[static_cast<int>(i)]) firsts_[i] = store_->view(static_cast<int>(i)).data;
    }
  }

  /// Of the element that has this row-major index. Those of its layer follow it.
  template <int Parameter>
  [[nodiscard, gnu::always_inline]] auto* address(Offset index) const {
    return reinterpret_cast<ElementOf<parameters[Parameter].dtype>*>(std::get<Parameter>(firsts_)) +
           stored<Parameter, 0>(index);
  }
  [[nodiscard, gnu::always_inline]] bool has_blocks(int parameter) const {
    return firsts_[static_cast<std::size_t>(parameter)] == nullptr;
  }
  void run_on_blocks(const auto&... arguments) const { fixed::run_on_blocks(*store_, arguments...); }
  void have_changed() const { store_->have_changed(); }

 private:
  /// Layers lie apart, by strides that depend on the model which the weights were made for.
  template <int Parameter, int Position>
  [[nodiscard, gnu::always_inline]] Offset stored(Offset index) const {
    if constexpr (Position == parameters[Parameter].layers) {
      return index;
    } else {
      constexpr Offset each = parameters[Parameter].count(Position + 1);
      return index / each * store_->slot(Parameter).strides[Position] +
             stored<Parameter, Position + 1>(index % each);
    }
  }

  std::shared_ptr<const WeightStore> store_;
  std::array<std::byte*, std::size_t{parameters.size()}> firsts_ = {};
};

}  // namespace tgraph::detail::fixed
