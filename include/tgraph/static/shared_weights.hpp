// How a static program reads and trains `Weights`, where they lie.
#pragma once

#include <tgraph/static/weights.hpp>
#include <tgraph/tensor/weights.hpp>

namespace tgraph::detail::fixed {

template <class W>
inline constexpr bool is_shared_weights = false;
template <class Parameters>
inline constexpr bool is_shared_weights<Weights<Parameters>> = true;

inline void check_stored(const WeightStore& store, int parameter, const Kept& wanted) {
  const Slot& slot = store.slot(parameter);
  const auto refuse = [&](const auto&... cause) {
    fail("tgraph::bind_static: the parameter ", store.names[static_cast<std::size_t>(parameter)], cause...);
  };
  if (store.accelerator != nullptr) refuse(" is on a device. A static program runs on the CPU.");
  if (slot.dtype != wanted.dtype)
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
      return std::array<Kept, sizeof...(I)>{parameters[I]...};
    }(std::make_integer_sequence<int, parameters.size()>{});
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      check_stored(*store_, static_cast<int>(i), wanted[i]);
      firsts_[i] = store_->view(static_cast<int>(i)).data;
    }
  }

  /// Of the element that has this row-major index. Those of its layer follow it.
  template <int Parameter>
  [[nodiscard, gnu::always_inline]] auto* address(Offset index) const {
    return reinterpret_cast<ElementOf<parameters[Parameter].dtype>*>(std::get<Parameter>(firsts_)) +
           stored<Parameter, 0>(index);
  }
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
