// ONNX's elementwise operators and reductions.
#pragma once

#include <tgraph/onnx/call.hpp>
#include <tgraph/onnx/patterns.hpp>

namespace tgraph::detail::onnx {

inline Array truncated(const Array& x) { return either(x < 0, 0 - apply<Floor>(0 - x), apply<Floor>(x)); }
inline Array soft_plus(const Array& x) { return larger(x, 0) + apply<Log1p>(apply<Exp>(0 - magnitude(x))); }

/// It rounds down. As in `checked_divisor`, a look-up fails where the divisor is 0.
inline Array floor_quotient(const Array& a, const Array& b) {
  const Array never = array_of(constant(a.scene(), DType::i64, zero_divisor), {});
  return apply<FloorDiv>(a, b + taken(reshape(scalar_like(b, 0), {1}), 0, either(same(b, 0), never, 0)));
}

inline Array reciprocal(const Array& x) {
  if (!is_op<Sqrt>(x.value().node())) return 1 / x;
  return array_of(map<Rsqrt>(x.scene()[x.ref.node().in[0]]), x.axes);
}

inline Array quotient(const Array& a, const Array& b) {
  if (!is_floating(a.dtype)) {
    const Array down = floor_quotient(a, b);
    return down + as(a.dtype, (down < 0) & differs(down * b, a));
  }
  // A norm that is written out divides by its root, or multiplies by 1 over it. Ours have `rsqrt`.
  if (!is_op<Sqrt>(b.value().node()) || a.dtype != b.dtype) return a / b;
  if (a.rank() <= b.rank() && a.scene().scalar(a.value()) == 1) return reciprocal(b);
  return b.count() < a.count() ? a * reciprocal(b) : a / b;
}

inline Array modulo(NodeView& node) {
  const bool truncates = node.flag("fmod");
  if (!is_floating(node[0].dtype))
    return node[0] - (truncates ? quotient(node[0], node[1]) : floor_quotient(node[0], node[1])) * node[1];
  const Array a = as(DType::f64, node[0]), b = as(DType::f64, node[1]);
  const Array times = truncated(a / b), rest = either(same(times, 0), a, a - times * b);
  return as(node[0].dtype,
            truncates ? rest : either(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest));
}

inline Array power(NodeView& node) {
  const Array& x = node[0];
  const std::optional<double> known =
      node[1].rank() <= x.rank() ? x.scene().scalar(node[1].value()) : std::nullopt;
  if (known == 2) return x * x;
  if (known == 3) return x * x * x;
  if (known == -0.5 && is_floating(x.dtype)) return apply<Rsqrt>(x);
  if (is_floating(x.dtype)) return apply<Pow>(x, as(x.dtype, node[1]));
  const Array exact = apply<Pow>(as(DType::f64, x), as(DType::f64, node[1])), whole = apply<Round>(exact);
  return as(x.dtype, either(magnitude(exact - whole) < 1e-9 * magnitude(whole), whole, exact));
}

inline Array equal_to(const Array& a, const Array& b) {
  return a.dtype == DType::boolean ? same(as(DType::i32, a), as(DType::i32, b)) : same(a, b);
}

template <class O>
Array folded(NodeView& node) {
  Array made = node[0];
  for (std::size_t i = 1; i < node.count(); ++i) made = apply<O>(made, node[i]);
  return made;
}

template <class... Os>
void add_unary(Operators& all, std::array<std::string_view, sizeof...(Os)> names) {
  std::size_t i = 0;
  (all.add(names[i++], [](NodeView& node) { return apply<Os>(node[0]); }), ...);
}

template <class... Os>
void add_folded(Operators& all, std::array<std::string_view, sizeof...(Os)> names) {
  std::size_t i = 0;
  (all.add(names[i++], [](NodeView& node) { return folded<Os>(node); }), ...);
}

inline void add_arithmetic(Operators& all) {
  add_unary<Exp, Log, Sin, Cos, Tanh, Sigmoid, Erf, Sqrt, Floor, Round, Neg, Not>(
      all, {"Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Erf", "Sqrt", "Floor", "Round", "Neg", "Not"});
  add_folded<Add, Add, Sub, Maximum, Minimum, And, Or, Less, LessEqual, Greater, GreaterEqual>(
      all,
      {"Add", "Sum", "Sub", "Max", "Min", "And", "Or", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
  all.add("Mul", [](NodeView& n) {
    const Array made = n[0] * n[1];
    return is_floating(made.dtype) ? array_of(with_gelu(made.ref), made.axes) : made;
  });
  all.add("Div", [](NodeView& n) { return quotient(n[0], n[1]); });
  all.add("Mod", [](NodeView& n) { return modulo(n); });
  all.add("Pow", [](NodeView& n) { return power(n); });
  all.add("Mean", [](NodeView& n) { return folded<Add>(n) / static_cast<double>(n.count()); });
  all.add("Equal", [](NodeView& n) { return equal_to(n[0], n[1]); });
  all.add("Xor", [](NodeView& n) { return apply<Not>(equal_to(n[0], n[1])); });
  all.add("Where", [](NodeView& n) { return either(n[0], n[1], n[2]); });
  all.add("Abs", [](NodeView& n) { return magnitude(n[0]); });
  all.add("Sign", [](NodeView& n) { return either(n[0] > 0, 1, either(n[0] < 0, -1, n[0])); });
  all.add("Ceil", [](NodeView& n) { return 0 - apply<Floor>(0 - n[0]); });
  all.add("Reciprocal", [](NodeView& n) { return reciprocal(n[0]); });
  all.add("IsNaN", [](NodeView& n) { return differs(n[0], n[0]); });
  all.add("IsInf", [](NodeView& n) {
    const auto is = [&](const char* flag, double end) {
      return same(n[0], n.flag(flag, true) ? end : std::nan(""));
    };
    return is("detect_positive", infinity) | is("detect_negative", -infinity);
  });
  all.add("Clip", [](NodeView& n) {
    Array x = n[0];
    if (n.has(1) || n.has_attribute("min")) x = larger(x, n.has(1) ? n[1] : scalar_like(x, n.real("min", 0)));
    return n.has(2) || n.has_attribute("max") ? smaller(x, n.has(2) ? n[2] : scalar_like(x, n.real("max", 0)))
                                              : x;
  });
  all.add("Cast", [](NodeView& n) {
    return n.pass_over({"saturate", "round_mode"}), as(dtype_numbered(n.integer("to")), n[0]);
  });
  all.add("CastLike",
          [](NodeView& n) { return n.pass_over({"saturate", "round_mode"}), as(n[1].dtype, n[0]); }, {}, {1});
  all.add("Tan", [](NodeView& n) { return apply<Sin>(n[0]) / apply<Cos>(n[0]); });
  all.add("Sinh", [](NodeView& n) { return 0.5 * (apply<Expm1>(n[0]) - apply<Expm1>(0 - n[0])); });
  all.add("Cosh", [](NodeView& n) { return 0.5 * (apply<Exp>(n[0]) + apply<Exp>(0 - n[0])); });
  all.add("Atanh", [](NodeView& n) { return 0.5 * (apply<Log1p>(n[0]) - apply<Log1p>(0 - n[0])); });
  all.add("Acosh",
          [](NodeView& n) { return apply<Log>(n[0] + apply<Sqrt>(n[0] - 1) * apply<Sqrt>(n[0] + 1)); });
}

inline void add_activations(Operators& all) {
  all.add("Relu", [](NodeView& n) { return is_floating(n[0].dtype) ? apply<Relu>(n[0]) : larger(n[0], 0); });
  all.add("LeakyRelu", [](NodeView& n) { return either(n[0] < 0, n.real("alpha", 0.01) * n[0], n[0]); });
  all.add("PRelu", [](NodeView& n) { return either(n[0] < 0, n[0] * n[1], n[0]); });
  all.add("ThresholdedRelu", [](NodeView& n) { return either(n[0] > n.real("alpha", 1), n[0], 0); });
  all.add("Elu", [](NodeView& n) {
    return either(n[0] > 0, n[0], n.real("alpha", 1) * apply<Expm1>(smaller(n[0], 0)));
  });
  all.add("Selu", [](NodeView& n) {
    return n.real("gamma", 1.0507009873554805) *
           either(n[0] > 0, n[0], n.real("alpha", 1.6732632423543772) * apply<Expm1>(smaller(n[0], 0)));
  });
  all.add("Celu", [](NodeView& n) {
    return either(n[0] > 0, n[0], n.real("alpha", 1) * apply<Expm1>(smaller(n[0], 0) / n.real("alpha", 1)));
  });
  all.add("HardSigmoid", [](NodeView& n) {
    return smaller(larger(n.real("alpha", 0.2) * n[0] + n.real("beta", 0.5), 0), 1);
  });
  all.add("HardSwish", [](NodeView& n) { return n[0] * smaller(larger(n[0] / 6 + 0.5, 0), 1); });
  all.add("Softplus", [](NodeView& n) { return soft_plus(n[0]); });
  all.add("Softsign", [](NodeView& n) { return n[0] / (1 + magnitude(n[0])); });
  all.add("Mish", [](NodeView& n) { return n[0] * apply<Tanh>(soft_plus(n[0])); });
  all.add("Swish", [](NodeView& n) { return n[0] * apply<Sigmoid>(n.real("alpha", 1) * n[0]); });
  all.add("SwiGLU", [](NodeView& n) { return n[0] * apply<Sigmoid>(n.real("alpha", 1) * n[0]) * n[1]; });
  all.add("Shrink", [](NodeView& n) {
    const double limit = n.real("lambd", 0.5), bias = n.real("bias", 0);
    return either(n[0] < -limit, n[0] + bias, either(n[0] > limit, n[0] - bias, 0));
  });
  all.add("Gelu", [](NodeView& n) {
    require_type<Erf>(n[0]);
    return n.word("approximate", {"none", "tanh"}) == "tanh" ? apply<GeluTanh>(n[0])
                                                             : array_of(exact_gelu(n[0].value()), n[0].axes);
  });
  all.add("Dropout",
          [](NodeView& n) {
            n.pass_over({"ratio", "seed"});
            const double rate = n.has(1) ? n.value<double>(1) : 0.5;
            if (n.has(2) && n.value(2) != 0 && rate != 0)
              fail("training_mode is not supported. Export the model in eval mode");
            return Arrays{n[0], expand(array_of(constant(n.scene, DType::boolean, 1), {}), n[0].sizes)};
          },
          {1, 2});
}

/// `reduction(x, axes)` leaves a 1 for each.
template <class Reduction>
void add_reduction(Operators& all, std::string_view name, Reduction /*reduction*/) {
  all.add(name,
          [](NodeView& n) {
            const Lengths given = n.integers("axes", 1);
            const AxisList over = n.flag("noop_with_empty_axes") && given.empty()
                                      ? AxisList{}
                                      : NodeView::axes_at(given, n[0].rank());
            const Array made = Reduction{}(n[0], over);
            return n.flag("keepdims", true) ? made : without_axes(made, over);
          },
          {1});
}

template <class O>
Array extreme(const Array& x, const AxisList& over) {
  constexpr bool is_max = std::same_as<O, MaxOver>;
  if (x.dtype == DType::boolean) return reduce<O>(as(DType::i32, x), over, is_max ? 0 : 1) > 0;
  return reduce<O>(x, over, is_max ? -infinity : infinity);
}

/// Of the first or the last, where NaN counts as the extreme.
template <class O>
Array place_of_extreme(const Array& x, std::size_t axis, bool takes_last) {
  static_cast<void>(x.value());
  const Array top = reduce<O>(x, {axis}), places = counting_along(x, axis);
  if (x.sizes[axis] == 1) return expand(places, x.sizes);
  x.scene().graph[top.ref.id].attrs = Extremum{.is_sought = true};
  const Array hits = same(x, top) | differs(x, x);
  return takes_last ? reduce<MaxOver>(either(hits, places, 0), {axis})
                    : reduce<MinOver>(either(hits, places, static_cast<double>(x.sizes[axis] - 1)), {axis});
}

template <class O>
Array arg_extreme(NodeView& n) {
  const Array places = place_of_extreme<O>(n[0], n.axis(0), n.flag("select_last_index"));
  return n.flag("keepdims", true) ? places : without_axes(places, {n.axis(0)});
}

/// Before opset 13, a softmax takes all axes from its own on.
inline AxisList softmax_axes(NodeView& n) {
  return n.opset < 13 ? axes_from(n.axis(1), n[0].rank()) : AxisList{n.axis(-1)};
}

inline Array squares_of(const Array& x) { return x.is_empty() ? x : x * x; }

inline void add_reductions(Operators& all) {
  using Over = const AxisList&;
  add_reduction(all, "ReduceSum", [](const Array& x, Over over) { return total(x, over); });
  add_reduction(all, "ReduceMean", [](const Array& x, Over over) { return average(x, over); });
  add_reduction(all, "ReduceProd", [](const Array& x, Over over) { return reduce<ProductOver>(x, over, 1); });
  add_reduction(all, "ReduceMax", [](const Array& x, Over over) { return extreme<MaxOver>(x, over); });
  add_reduction(all, "ReduceMin", [](const Array& x, Over over) { return extreme<MinOver>(x, over); });
  add_reduction(all, "ReduceL1",
                [](const Array& x, Over over) { return total(x.is_empty() ? x : magnitude(x), over); });
  add_reduction(all, "ReduceL2",
                [](const Array& x, Over over) { return apply<Sqrt>(total(squares_of(x), over)); });
  add_reduction(all, "ReduceSumSquare", [](const Array& x, Over over) { return total(squares_of(x), over); });
  add_reduction(all, "ReduceLogSum", [](const Array& x, Over over) { return apply<Log>(total(x, over)); });
  add_reduction(all, "ReduceLogSumExp", [](const Array& x, Over over) {
    if (x.is_empty()) return apply<Log>(total(x, over));
    const Array top = reduce<MaxOver>(array_of(map<StopGradient>(x.ref), x.axes), over),
                shift = either(magnitude(top) < infinity, top, 0);
    return apply<Log>(total(apply<Exp>(x - shift), over)) + shift;
  });
  all.add("ArgMax", [](NodeView& n) { return arg_extreme<MaxOver>(n); });
  all.add("ArgMin", [](NodeView& n) { return arg_extreme<MinOver>(n); });
  all.add("Softmax", [](NodeView& n) { return softmax_over(n[0], softmax_axes(n)); });
  all.add("LogSoftmax", [](NodeView& n) { return log_softmax_over(n[0], softmax_axes(n)); });
  all.add("Hardmax", [](NodeView& n) {
    const AxisList over = softmax_axes(n);
    const Array x = flatten(n[0], over.front(), over.back() + 1);
    return reshape(
        as(x.dtype, same(counting_along(x, over[0]), place_of_extreme<MaxOver>(x, over[0], false))),
        n[0].sizes);
  });
  all.add("CumSum",
          [](NodeView& n) {
            const std::size_t axis = NodeView::axis_at(n.value(1), n[0].rank());
            const Index shift = n.flag("exclusive") ? 1 : 0;
            return n.flag("reverse")
                       ? padded(along_lines<CumsumBackward>(n[0], axis, n[0].dtype), axis, -shift, shift)
                       : padded(along_lines<Cumsum>(n[0], axis, n[0].dtype), axis, shift, -shift);
          },
          {1});
  all.add("TopK",
          [](NodeView& n) {
            n.pass_over({"sorted"});
            const std::size_t axis = n.axis(-1);
            const Array order = n.flag("largest", true)
                                    ? along_lines<ArgsortDescending>(n[0], axis, DType::i64)
                                    : along_lines<Argsort>(n[0], axis, DType::i64);
            const Array first = part(order, axis, 0, n.has(1) ? n.value(1) : n.integer("k"));
            return Arrays{taken_along(n[0], axis, first), first};
          },
          {1});
}

}  // namespace tgraph::detail::onnx
