// `Builder`: a graph that arrives at run time, from its inputs to the handles that bind it. It needs
// tgraph::io.
#pragma once

#include <tgraph/builder/layers.hpp>
#include <tgraph/builder/shard.hpp>
#include <tgraph/host/erase.hpp>

namespace tgraph {

/// It and its values are for one thread at a time. The handles that it returns need neither.
class Builder {
 public:
  /// Plans and profiles give `where` as the line of every op.
  explicit Builder(detail::Where where = detail::Where::current()) {
    context_->site = {where.file_name(), where.line()};
  }

  // No copies: one would have to choose between sharing the graph and duplicating it.
  Builder(Builder&&) noexcept = default;
  Builder& operator=(Builder&&) noexcept = default;
  ~Builder() = default;

  /// A program takes its inputs in the order of these calls.
  DynValue input(const DynDims& dims, DType dtype = DType::f32) {
    const detail::DynCall call("Builder::input", context_);
    return declare<detail::Input>(call, call.graph().inputs, {call.element(dtype), call.shape(dims)});
  }

  /// `name` is the one that weights, files and options know it by.
  DynValue parameter(std::string_view name, const DynDims& dims, DType dtype = DType::f32) {
    const detail::DynCall call("Builder::parameter", context_);
    if (name.empty()) call.refuse("a parameter needs a name.");
    for (const detail::Argument& other : call.graph().parameters) {
      if (other.path[0] == name) call.refuse("two parameters have the name '", name, "'.");
    }
    return declare<detail::Parameter>(call, call.graph().parameters,
                                      {call.element(dtype), call.shape(dims), {detail::lasting(name)}});
  }

  // These are templates so that only their users compile the kernels. Each takes a copy of the graph so far.

  /// As `erase<Model>()`.
  template <class Arch = xsimd::default_arch>
  [[nodiscard]] AnyModel model(const DynValues& results) const {
    const detail::DynCall call("Builder::model", context_);
    if (results.empty()) call.refuse("a model needs a result.");
    return detail::erased<AnyModel>(finished(call, results, false), detail::cpu::all_kernels<Arch>(), {});
  }

  /// As `erase<Loss>(optimizer)`.
  template <class Arch = xsimd::default_arch>
  [[nodiscard]] AnyLoss loss(const DynValue& result, const Optimizer& optimizer) const {
    const detail::DynCall call("Builder::loss", context_);
    const detail::Ref ref = call.floating(result);
    if (!ref.shape().empty()) call.refuse("a loss has no dimensions, but this is ", call.type_of(ref), ".");
    return detail::erased<AnyLoss>(finished(call, {result}, true), detail::cpu::all_kernels<Arch>(),
                                   optimizer);
  }

 private:
  template <class O>
  static DynValue declare(const detail::DynCall& call, detail::Table<detail::Argument>& all,
                          const detail::Argument& argument) {
    return call.result(detail::emit_leaf<O>(call.context(), argument.dtype, argument.shape,
                                            detail::Numbered{all.add(argument)}));
  }

  static detail::Graph finished(const detail::DynCall& call, const DynValues& results, bool trains) {
    using namespace detail;
    if (call.context().scope != top_scope) call.refuse("it cannot be called in the body of a scan.");
    Context copy = call.context();
    for (const DynValue& result : results) copy.graph.results.add(call.operand(result).id);
    Graph graph = finish_graph(copy, trains);
    // The other faults need ops that a builder lacks.
    if (graph.fault.kind != ShardingFault::Kind::none)
      call.refuse("the op ", graph.fault.op, " has operands on two meshes. Reshard one to the other's.");
    return graph;
  }

  std::shared_ptr<detail::Context> context_ = std::make_shared<detail::Context>();
};

}  // namespace tgraph
