// The context that computes each op as it is called, so that a model function can be stepped through.
#pragma once

#include <tgraph/lower/arena.hpp>
#include <tgraph/runtime/launch.hpp>
#include <tgraph/runtime/tensor.hpp>
#include <tgraph/runtime/weights.hpp>

namespace tgraph {
namespace detail {

class EagerContext : public Context {
 public:
  EagerContext(Kernels kernels, Sizes sizes) : kernels_(kernels), given_(std::move(sizes)) {
    eager = true;
    compute = [](Context& context, Id id) { static_cast<EagerContext&>(context).run(id); };
    measure = [](Context& context, Id dim) {
      auto& self = static_cast<EagerContext&>(context);
      self.settle({dim});
      return self.ranges_[dim].size;
    };
  }

  /// A node for memory that the caller keeps alive.
  template <class O>
  Ref adopt(const RawView& view, const Shape& shape, int index = none) {
    sizes_.extend(graph);
    // A tensor that is refused must leave none of its sizes behind.
    GlobalSizes sizes = sizes_;
    for (int p = 0; p < shape.size(); ++p) sizes.set(graph, shape[p], view.sizes[p]);
    sizes.set(graph, given_);
    sizes.solve(graph);
    sizes_ = std::move(sizes);
    const Ref ref = emit<O>(compute_type(view.dtype), shape, {}, {.index = index});
    views_[ref.id] = view;
    return ref;
  }

  void keep(std::shared_ptr<const WeightStore> weights) { weights_.push_back(std::move(weights)); }

  /// Dense, and valid for as long as the context.
  RawView dense(Ref ref) {
    if (ref.id == none) fail("tgraph::Eager: a Value was read before anything was assigned to it.");
    if (ref.context != this) fail("tgraph::Eager: this Value belongs to another context.");
    return views_[map<Own>(ref).id];
  }

 private:
  void settle(const Shape& needed) {
    sizes_.extend(graph);
    sizes_.set(graph, given_);
    try {
      sizes_.solve(graph);
    } catch (const Error&) {
      // The relation that the failed call stated must not fail every later one too.
      graph.relations = relations_;
      throw;
    }
    relations_ = graph.relations;
    for (const Id dim : needed) sizes_.require(graph, dim);
    ranges_.reset(graph, sizes_, {});
  }

  void run(Id id) {
    const NodeRecord node = graph[id];
    while (views_.size() <= id) views_.add({});
    settle(node.attrs.dim == none ? node.shape : Shape{node.attrs.dim});
    const Role role = node.op->role;
    if (role == Role::input || role == Role::parameter) return;
    const Rule rule = rule_of(graph, id);
    if (is_view(role)) {
      views_[id] = viewed(views_[node.in[0]], graph, ranges_, node, rule);
      return;
    }
    const Memory& memory = memory_.emplace_back(checked_bytes(ranges_, node), "an eager result");
    views_[id] = dense_view(memory.data(), node.dtype, ranges_.extents(node.shape));
    if (role == Role::own) return cpu::copy_view(views_[node.in[0]], views_[id], false, executor_);
    const Kernel& kernel = find_kernel(kernels_, graph, id);
    Call call;
    call.executor = &executor_;
    call.scratch_bytes = scratch_bytes(kernel, rule, ranges_, executor_.workers());
    if (scratch_.size() < call.scratch_bytes) scratch_ = Memory(call.scratch_bytes, "a kernel's scratch");
    call.scratch = scratch_.data();
    launch(kernel, call, graph, ranges_, node, rule, [this](Id of) { return views_[of]; }, views_[id]);
  }

  Kernels kernels_;
  Sizes given_;
  TeamExecutor executor_{available_threads()};
  GlobalSizes sizes_;
  Table<Relation> relations_;  // those known to hold
  Ranges ranges_;
  Table<RawView> views_;
  std::vector<Memory> memory_;
  Memory scratch_;
  std::vector<std::shared_ptr<const WeightStore>> weights_;
};

}  // namespace detail

/// Makes Values whose ops run at once. It holds every result until it is destroyed, and a dimension has
/// one size for as long, so make one for each pass through a model. Annotations and dropout do nothing
/// here, and Settings have their defaults.
class Eager {
 public:
  /// `sizes` has those that no tensor or weight will give.
  template <class Arch = xsimd::default_arch>
  explicit Eager(Sizes sizes = {})
      : context_(std::make_unique<detail::EagerContext>(detail::cpu::all_kernels<Arch>(), std::move(sizes))) {
  }

  /// A Value that holds a copy of the tensor.
  template <class T, class... Ds>
  Value<std::remove_const_t<T>, Ds...> operator()(TensorView<T, Ds...> tensor) {
    const detail::RawView view = detail::raw_view(TensorView<const T, Ds...>(tensor));
    const detail::Ref input =
        context_->adopt<detail::Input>(view, detail::Dims<Ds...>::shape(context_->graph));
    return detail::Access::wrap<Value<std::remove_const_t<T>, Ds...>>(detail::map<detail::Own>(input));
  }

  template <class T, class... Ds>
  Value<T, Ds...> operator()(const Tensor<T, Ds...>& tensor) {
    return (*this)(TensorView<const T, Ds...>(tensor));
  }

  /// A parameter struct that views the weights.
  template <class Parameters>
  Parameters operator()(const Weights<Parameters>& weights) {
    const auto& store = detail::WeightAccess::store(weights);
    context_->keep(store);
    detail::Graph& graph = context_->graph;
    const int first = graph.parameters.size();
    return detail::declare_parameters<Parameters>(graph, [&](int index) {
      return context_->adopt<detail::Parameter>(store->view(index - first), graph.parameters[index].shape,
                                                index);
    });
  }

  template <class T, class... Ds>
  [[nodiscard]] Tensor<T, Ds...> read(Value<T, Ds...> value) {
    return detail::TensorsOf<Value<T, Ds...>>::view(context_->dense(detail::ref_of(value)));
  }

 private:
  std::unique_ptr<detail::EagerContext> context_;
};

}  // namespace tgraph
