// The largest elements along a dimension, and where they are.
#pragma once

#include <numeric>
#include <tgraph/custom/custom_op.hpp>
#include <tgraph/nn/on_device.hpp>
#include <tgraph/ops/gather.hpp>

namespace tgraph {
namespace detail {

template <class T, class K>
struct TopKernel : OpKernel<T> {
  static Index scratch_bytes(const KernelCall& call) {
    return call.workers() * round_up(call.range<K>().size * Index{sizeof(i64)}, alignment);
  }

  static void run(const KernelCall& call) {
    const Index count = call.range<K>().size;
    const Index pitch = scratch_bytes(call) / call.workers();
    call.parallel_for(count == 0 ? 0 : call.items(), [&](Index number, int worker) {
      const KernelCall item = call.item(number);
      const auto x = item.input<T>("x");
      const auto goes_first = [&](i64 i, i64 j) {
        const T a = x(i), b = x(j);
        if (std::isnan(a) != std::isnan(b)) return std::isnan(a);
        return a > b || (!(a < b) && i < j);
      };
      // A heap of the best so far, with the last of them on top.
      i64* const best = reinterpret_cast<i64*>(call.scratch().data() + worker * pitch);
      std::iota(best, best + count, 0);
      std::make_heap(best, best + count, goes_first);
      for (i64 i = count; i < x.size(0); ++i) {
        if (!goes_first(i, best[0])) continue;
        std::pop_heap(best, best + count, goes_first);
        best[count - 1] = i;
        std::push_heap(best, best + count, goes_first);
      }
      std::sort_heap(best, best + count, goes_first);
      const auto values = item.output<T>("values");
      const auto indices = item.output<i64>("indices");
      for (Index k = 0; k < count; ++k) values(k) = x(indices(k) = best[k]);
    });
  }
};

template <class T>
struct TopOnDevice : DeviceKernel<T> {
  static void run(const KernelCall& call) {
    const NamedCall& named = TopOnDevice::tensors_of(call);
    const NamedTensor &values = named.outputs[0], &indices = named.outputs[1];
    LineSet lines = TopOnDevice::lines_of(call);
    lines.starts.in[1] = indices.view.data;
    for (int f = 0; f < named.batch.size(); ++f)
      lines.starts.loops[f].in[1] = indices.view.strides[indices.dims.find(named.batch[f])];
    const int k = values.batch;
    TopOnDevice::queue_of(call).top_k(
        lines, dtype_of<T>, {values.view.sizes[k], values.view.strides[k], indices.view.strides[k]});
  }
};

template <class D, class K>
struct TopK : CustomOp {
  static constexpr std::string_view name = "top_k";
  using inputs = std::tuple<In<"x", D>>;
  using output = std::tuple<NamedOut<"values", K>, TypedOut<i64, "indices", K>>;
  using whole = std::tuple<D, K>;
  static constexpr auto kernels =
      boost::hana::tuple_t<TopKernel<f32, K>, TopKernel<f64, K>, TopKernel<i32, K>, TopKernel<i64, K>,
                           TopOnDevice<f32>, TopOnDevice<f64>, TopOnDevice<i32>, TopOnDevice<i64>>;

  template <class V>
  static constexpr V gradient(const OpAttributes& /*given*/, auto grads, auto results, V x) {
    const Ref ref = ref_of(x);
    return Access::wrap<V>(ref.context->emit<Scatter>(
        ref.dtype(), ref.shape(), {ref_of(std::get<0>(grads)).id, ref_of(std::get<1>(results)).id},
        Indexing{.position = position_in<D>(ref)}));
  }
};

}  // namespace detail

/// The largest elements along `D`, as many as `K` has, and their indices. Both have `K` in the place of `D`.
/// The largest comes first, NaN counts as larger than any number, and of equal ones the lower index wins.
template <Dimension D, Dimension K, AnyValue V>
constexpr auto top_k(V x, detail::Where where = detail::Where::current()) {
  using namespace detail;
  using T = typename V::element_type;
  using Kept = Replaced<typename V::dims, Dims<D>, Dims<D>, Dims<K>>;
  const Ref ref = ref_of(x);
  const CallSite site(ref, where);
  if constexpr (check_in_operand<Dims<D>, typename V::dims>() &&
                check_distinct<decltype(typename V::dims{} + Dims<K>{})>()) {
    Graph& graph = ref.context->graph;
    graph.relations.add({Relation::Kind::within, graph.dim(D::spec), {graph.dim(K::spec)}});
    const auto [values, indices] = call<TopK<D, K>>(x, {}, where);
    return std::tuple{typed<T, Kept>(ref_of(values)), typed<i64, Kept>(ref_of(indices))};
  } else {
    using Shown = Union<Without<typename V::dims, Dims<D>>, Dims<K>>;
    return std::tuple{stand_in<T, Shown>(ref), stand_in<i64, Shown>(ref)};
  }
}

}  // namespace tgraph
