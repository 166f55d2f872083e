// A value whose element type and dimensions are known only at run time, and the checks that stand in for
// those of the types.
#pragma once

#include <exception>
#include <memory>
#include <tgraph/builder/dim.hpp>
#include <tgraph/graph/print.hpp>
#include <tgraph/ops/all.hpp>
#include <tgraph/record/frozen.hpp>

namespace tgraph {

/// As `Value`, in the graph of a `Builder`, which it keeps alive.
class DynValue {
 public:
  DynValue() = default;

  [[nodiscard]] DType dtype() const { return ref().dtype(); }
  /// In storage order.
  [[nodiscard]] DynDims dims() const;

 private:
  friend struct detail::DynAccess;

  [[nodiscard]] detail::Ref ref() const {
    if (context_ == nullptr) detail::fail("tgraph: a DynValue was used before anything was assigned to it.");
    return (*context_)[id_];
  }

  std::shared_ptr<detail::Context> context_;
  detail::Id id_ = detail::none;
};

using DynValues = std::vector<DynValue>;

namespace detail {

struct DynAccess {
  static Ref ref(const DynValue& value) { return value.ref(); }
  static const auto& context(const DynValue& value) { return value.context_; }
  static DynValue wrap(std::shared_ptr<Context> context, Id id) {
    DynValue value;
    value.context_ = std::move(context);
    value.id_ = id;
    return value;
  }
  static const DimSpec& spec(const DynDim& dim) { return dim.spec_; }
  static DynDim dim(const Graph& graph, Id id) {
    const DimRecord& dim = graph.dims[id];
    const DimRecord& extent = graph.dims[dim.extent];
    return DynDim({dim.name, dim.key, extent.name, extent.key, dim.fixed});
  }
};

/// One public call. It checks the arguments as it turns them into the graph's handles, and names itself in
/// each error. If it fails, it takes back what it added: bind would ask for the size of a stray dimension.
class DynCall {
 public:
  DynCall(std::string_view name, std::shared_ptr<Context> context)
      : name_(name), context_(std::move(context)) {
    if (context_ == nullptr) refuse("it was given an empty DynValue, or a Builder that was moved from.");
    for_each_table([this](const auto& table) { sizes_.push_back(table.size()); });
  }
  DynCall(std::string_view name, const DynValue& anchor) : DynCall(name, DynAccess::context(anchor)) {}
  DynCall(const DynCall&) = delete;
  DynCall& operator=(const DynCall&) = delete;
  ~DynCall() {
    if (sizes_.empty() || std::uncaught_exceptions() == exceptions_) return;
    for_each_table([size = sizes_.begin()](auto& table) mutable {
      while (table.size() > *size) table.drop_last();
      ++size;
    });
  }

  /// Before the user's code runs, which may hold on to values: nothing will be taken back.
  void commit() { sizes_.clear(); }

  [[nodiscard]] Context& context() const { return *context_; }
  [[nodiscard]] Graph& graph() const { return context_->graph; }

  [[noreturn]] void refuse(const auto&... parts) const { fail("tgraph::", name_, ": ", parts...); }

  [[nodiscard]] std::string type_of(Ref x) const {
    return text(name_of(x.dtype()), shape_text(graph(), x.shape()));
  }

  [[nodiscard]] Ref operand(const DynValue& value) const {
    const Ref x = DynAccess::ref(value);
    if (x.context != context_.get()) refuse("a value comes from another Builder.");
    if (!graph().encloses(x.node().scope, context_->scope))
      refuse(type_of(x), " was made in the body of a scan, and is used outside it. Return it from the body.");
    return x;
  }

  /// One that must have the element type `dtype`.
  [[nodiscard]] Ref operand(const DynValue& value, DType dtype) const {
    const Ref x = operand(value);
    if (x.dtype() != dtype)
      refuse("an operand is ", type_of(x), ", but must be ", name_of(dtype), ". Convert with tgraph::cast.");
    return x;
  }

  template <Scalar S>
  [[nodiscard]] Ref operand(S number, DType dtype) const {
    if (!std::integral<S> && !is_floating(dtype))
      refuse("a fraction or a Setting needs a floating operand, not ", name_of(dtype), ". Use tgraph::cast.");
    if constexpr (std::same_as<S, Setting>) number.name = lasting(number.name);
    return constant(*context_, dtype, number);
  }

  [[nodiscard]] Ref floating(const DynValue& value) const {
    const Ref x = operand(value);
    require_type(x, is_floating(x.dtype()));
    return x;
  }

  void require_type(Ref x, bool is_taken) const {
    if (!is_taken) refuse("it does not take ", type_of(x), ". Convert with tgraph::cast.");
  }

  [[nodiscard]] DType element(DType dtype) const {
    if (dtype > DType::boolean)
      refuse("a value is f32, f64, i32, i64 or bool. For 16-bit storage, set Options::dtype.");
    return dtype;
  }

  [[nodiscard]] Id dim(const DynDim& of) const { return graph().dim(DynAccess::spec(of)); }

  [[nodiscard]] Shape shape(const DynDims& dims) const {
    Shape shape;
    for (const DynDim& each : dims) shape.push_back(dim(each));
    return distinct(shape);
  }

  [[nodiscard]] Shape distinct(const Shape& shape) const {
    for (int p = 0; p < shape.size(); ++p) {
      if (shape.find(shape[p]) == p) continue;
      refuse(graph().dims[shape[p]].name, " would appear twice in ", shape_text(graph(), shape),
             ". Give one an alias.");
    }
    return shape;
  }

  [[nodiscard]] int position(Ref x, const DynDim& of) const {
    const int position = x.shape().find(dim(of));
    if (position == none) refuse(of.name(), " is not a dimension of ", type_of(x), ".");
    return position;
  }

  /// The dimensions of `x` but `dims`, which it must have.
  [[nodiscard]] Shape rest(Ref x, const DynDims& dims) const {
    for (const DynDim& each : dims) static_cast<void>(position(x, each));
    return difference(x.shape(), shape(dims));
  }

  [[nodiscard]] DynValue result(Ref x) const { return DynAccess::wrap(context_, x.id); }

  [[nodiscard]] static Shape difference(const Shape& all, const Shape& dropped) {
    Shape kept;
    for (const Id dim : all) {
      if (!dropped.contains(dim)) kept.push_back(dim);
    }
    return kept;
  }

  /// `first`, then the new ones of `second`.
  [[nodiscard]] static Shape chained(Shape first, const Shape& second) {
    for (const Id dim : difference(second, first)) first.push_back(dim);
    return first;
  }

 private:
  template <class Visit>
  void for_each_table(Visit visit) {
    visit(graph().nodes);
    zip_side_tables(graph(), graph(), [&](auto& table, const auto& /*same*/) { visit(table); });
  }

  std::string_view name_;
  std::shared_ptr<Context> context_;
  std::vector<int> sizes_;  // of the graph's tables, at the start
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace detail

inline DynDims DynValue::dims() const {
  DynDims dims;
  for (const detail::Id dim : ref().shape()) dims.push_back(detail::DynAccess::dim(context_->graph, dim));
  return dims;
}

}  // namespace tgraph
