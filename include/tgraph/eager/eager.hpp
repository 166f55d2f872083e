// Values whose ops run at once, so that a model function can be stepped through and its tensors printed.
#pragma once

#include <tgraph/cpu/all_kernels.hpp>
#include <tgraph/eager/evaluator.hpp>
#include <tgraph/eager/print.hpp>

namespace tgraph {

/// It holds every result until `reset`, and a dimension has one size for as long. Dropout does nothing here.
/// With a communicator, Values are distributed, and all ranks make the same calls; without one, annotations
/// do nothing.
class Eager {
 public:
  /// It reads the options' sizes, mesh, communicator, threads, settings, seed and check_nan. The sizes are
  /// those that no tensor or weight will give.
  template <class Arch = xsimd::default_arch>
  explicit Eager(const Options& options = {})
      : context_(detail::make_evaluator(detail::cpu::all_kernels<Arch>(), options)) {}

  /// A Value that shows the caller's memory, which must outlive it.
  template <class T, class... Ds>
  Value<std::remove_const_t<T>, Ds...> view(TensorView<T, Ds...> tensor) {
    return detail::Access::wrap<Value<std::remove_const_t<T>, Ds...>>(context().adopt(
        detail::raw_view(TensorView<const T, Ds...>(tensor)), {Ds::spec...}, nullptr, nullptr));
  }

  /// A Value that holds a copy of the tensor.
  template <class T, class... Ds>
  Value<std::remove_const_t<T>, Ds...> operator()(TensorView<T, Ds...> tensor) {
    using Plain = std::remove_const_t<T>;
    const auto copy = std::make_shared<const Tensor<Plain, Ds...>>(TensorView<const T, Ds...>(tensor));
    context().keep(copy);
    return view(TensorView<const T, Ds...>(*copy));
  }

  template <class T, class... Ds>
  Value<T, Ds...> operator()(const Tensor<T, Ds...>& tensor) {
    return (*this)(TensorView<const T, Ds...>(tensor));
  }

  template <class T, class... Ds>
  Value<T, Ds...> operator()(const DistTensor<T, Ds...>& tensor) {
    const auto copy = std::make_shared<DistTensor<T, Ds...>>(tensor);
    context().keep(copy);
    const detail::RawView piece =
        detail::dense_view(copy->local_values().data(), dtype_of<T>, detail::to_extents(copy->local_sizes()));
    return detail::Access::wrap<Value<T, Ds...>>(
        context().adopt(piece, {Ds::spec...}, detail::DistAccess::sharding(*copy).get(), nullptr));
  }

  /// A parameter struct that views the weights, or this rank's pieces of them.
  template <class Parameters>
  Parameters operator()(const Weights<Parameters>& weights) {
    using namespace detail;
    const auto& store = WeightAccess::store(weights);
    if (store->accelerator)
      fail("tgraph::Eager: these weights are on ", store->accelerator->name(),
           ", and eager calls run on the CPU.");
    store->require_own_parameters("tgraph::Eager");
    if (is_quantized(store->makeup.format))
      fail("tgraph::Eager: these weights are held in ", name_of(store->makeup.format),
           ". Only bind and bind_static take such.");
    context().keep(store);
    Parameters parameters{};
    int index = 0;
    for_each_leaf(parameters, [&]<class V>(V& leaf, const LeafPlace& place) {
      const Slot& slot = store->slot(index);
      const Sharding sharding{store->dists[static_cast<std::size_t>(index)], slot.global, slot.offsets};
      leaf = Access::wrap<V>(context().adopt(store->view(index), stored_dims(leaf, place),
                                             slot.is_everywhere ? nullptr : &sharding, &store->owner(index)));
      ++index;
    });
    return parameters;
  }

  /// All of it. Collective if it is distributed.
  template <class T, class... Ds>
  [[nodiscard]] Tensor<T, Ds...> read(Value<T, Ds...> value) {
    return detail::TensorsOf<Value<T, Ds...>>::view(context().dense(detail::ref_of(value)));
  }

  /// This rank's piece or share of it, with its placements. Nothing moves between ranks.
  template <class T, class... Ds>
  [[nodiscard]] DistTensor<T, Ds...> hold(Value<T, Ds...> value) {
    const auto [piece, sharding] = context().piece(detail::ref_of(value));
    auto tensor = detail::DistAccess::make<DistTensor<T, Ds...>>(std::make_shared<detail::Sharding>(sharding),
                                                                 piece.sizes);
    std::copy_n(reinterpret_cast<const T*>(piece.data), piece.count(), tensor.local_values().begin());
    return tensor;
  }

  /// Frees all Values, whose use is then an Error, and forgets their sizes. Kernels keep their state: the
  /// nth call of a custom op after this meets the state of the nth before.
  void reset() { context_ = context().successor(); }

 private:
  [[nodiscard]] detail::Evaluator& context() const { return detail::present(context_, "Eager"); }

  std::unique_ptr<detail::Evaluator> context_;
};

/// Lets a model look at its values where it has any: `if (tg::is_eager(x)) std::cout << x;`.
constexpr bool is_eager(AnyValue auto value) {
  return detail::ref_of(value).id != detail::none && detail::ref_of(value).context->eager;
}

/// Prints all of an eager Value. Collective if it is distributed.
template <class T, class... Ds>
std::ostream& operator<<(std::ostream& out, Value<T, Ds...> value) {
  if (!is_eager(value)) detail::fail("tgraph: only an eager Value has elements to print.");
  auto& context = static_cast<detail::Evaluator&>(*detail::ref_of(value).context);
  return out << detail::TensorsOf<Value<T, Ds...>>::view(context.dense(detail::ref_of(value)));
}

}  // namespace tgraph

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/eager/context.hpp>
#endif
