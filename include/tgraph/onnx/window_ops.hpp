// ONNX's convolutions and poolings.
#pragma once

#include <tgraph/onnx/product_ops.hpp>

namespace tgraph::detail::onnx {

/// Along one axis.
struct Sweeping {
  Index taps = 1, stride = 1, dilation = 1, before = 0, after = 0;
  Index overhang = 0;  // of the last window, past the padding

  [[nodiscard]] Index span() const { return (taps - 1) * dilation + 1; }
  /// `extra_at_end` says where an odd one goes.
  void pad_by(Index all, bool extra_at_end) {
    const Index half = all >= 0 ? all / 2 : (all - 1) / 2;
    before = extra_at_end ? half : all - half;
    after = all - before;
  }
};

/// For the axes of input 0 after the batch and the channels. It leaves automatic padding to the caller.
inline std::vector<Sweeping> stated_windows(NodeView& n, const Lengths& taps) {
  const std::size_t count = n.of_rank(0, 3, 2 + max_slides).rank() - 2;
  if (taps.size() != count || count_of(taps) == 0 || std::ranges::max(taps) > most_window ||
      (n.has_attribute("kernel_shape") && n.attribute("kernel_shape").integers != taps))
    fail("its kernel does not suit its input");
  const Lengths strides = n.list("strides", count, 1), dilations = n.list("dilations", count, 1),
                pads = n.list("pads", 2 * count, 0);
  std::vector<Sweeping> windows;
  windows.reserve(count);
  for (std::size_t k = 0; k < count; ++k)
    windows.push_back({taps[k], strides[k], dilations[k], pads[k], pads[count + k]});
  return windows;
}

inline std::string automatic_padding(NodeView& n) {
  return n.word("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

inline std::vector<Sweeping> windows_of(NodeView& n, const Lengths& taps, bool rounds_up = false) {
  std::vector<Sweeping> windows = stated_windows(n, taps);
  const std::string automatic = automatic_padding(n);
  for (std::size_t k = 0; k < windows.size(); ++k) {
    Sweeping& own = windows[k];
    const Index size = n[0].sizes[2 + k];
    if (automatic.starts_with("SAME"))
      own.pad_by(std::max<Index>((ceil_div(size, own.stride) - 1) * own.stride + own.span() - size, 0),
                 automatic == "SAME_UPPER");
    const Index room = size + own.before + own.after - own.span();
    if (room < 0 && !rounds_up) fail("its window of ", own.span(), " is larger than its input");
    if (const Index last = ceil_div(room, own.stride) * own.stride; rounds_up && last < size + own.before)
      own.overhang = last - room;
  }
  return windows;
}

/// `x` with one more axis for each window's taps. The windows slide along its last axes. Dimensions of size 1
/// are left in, so that its node is the view itself.
inline Array unfolded(Array x, const std::vector<Sweeping>& windows, double fill) {
  require_type<Div>(x);
  const std::size_t first = x.rank() - windows.size();
  const auto slides = [](const Sweeping& own) {
    return own.taps > 1 || own.stride > 1 || own.before + own.after > 0;
  };
  for (std::size_t k = 0; k < windows.size(); ++k) {
    if (slides(windows[k])) single(x, first + k);
  }
  InlineVector<WindowSpec, max_slides> specs;
  Shape made;
  for (std::size_t k = 0; k < windows.size(); ++k) {
    const Sweeping& own = windows[k];
    x.axes.emplace_back();
    if (!slides(own)) continue;
    const Index size = x.sizes[first + k], after = own.after + own.overhang;
    const Index count = (size + own.before + after - own.span()) / own.stride + 1;
    if (size + own.before + after < own.span())
      fail("its window of ", own.span(), " is larger than its input");
    const Id from = x.axes[first + k][0];
    made.push_back(count == size ? from : x.scene().fresh(count, {x.ref.shape(), made}));
    x.axes[first + k] = {made.back()};
    made.push_back(x.scene().fresh(own.taps, {x.ref.shape(), made}));
    x.axes.back() = {made.back()};
    specs.push_back({x.ref.shape().find(from), made.back(), x.axes[first + k][0], own.stride, own.dilation,
                     own.before, after});
  }
  if (!specs.empty()) x.ref = unfold_at(x.ref, specs, fill);
  return x;
}

/// `O` over each window.
template <class O>
Array pooled(const Array& x, const std::vector<Sweeping>& windows, double fill = 0) {
  Array all = unfolded(x, windows, fill);
  all.axes.resize(x.rank());
  return all.ref.shape().size() == all.factors().size()
             ? array_of(all.ref, all.axes)
             : array_of(emit_from<O>(all.ref, common_dims(all.ref.shape(), all.factors())), all.axes);
}

inline std::vector<Sweeping> pool_windows(NodeView& n) {
  return windows_of(n, n.attribute("kernel_shape").integers, n.flag("ceil_mode"));
}

inline Array average_pool_node(NodeView& n) {
  std::vector<Sweeping> windows = pool_windows(n);
  const Array sums = pooled<SumOver>(n[0], windows);
  Lengths sizes(n[0].sizes.begin() + 2, n[0].sizes.end());
  for (std::size_t k = 0; n.flag("count_include_pad") && k < sizes.size(); ++k)
    sizes[k] += std::exchange(windows[k].before, 0) + std::exchange(windows[k].after, 0);
  // With a 1 for each other axis, the counts are the product of those along each.
  Array counts = scalar_like(sums, 1);
  for (std::size_t k = 0; k < sizes.size(); ++k) {
    const Array along = pooled<SumOver>(expand(scalar_like(sums, 1), {sizes[k]}), {windows[k]});
    counts = counts * regroup(along, 1, 1, Lengths(sizes.size() - 1 - k, 1));
  }
  return sums / counts;
}

inline Array norm_of_order(const Array& x, Index order, const auto& sum) {
  if (order < 1) fail("p is ", order);
  if (order <= 2) return order == 1 ? sum(magnitude(x)) : apply<Sqrt>(sum(x * x));
  return apply<Pow>(sum(apply<Pow>(magnitude(x), static_cast<double>(order))),
                    1 / static_cast<double>(order));
}

inline Array with_bias(NodeView& n, const Array& x) {
  return n.has(2) ? x + regroup(n.of_rank(2, 1, 1), 1, 1, Lengths(x.rank() - 2, 1)) : x;
}

/// With the axis `at` as the groups and what each has.
inline Array in_groups(NodeView& n, const Array& x, std::size_t at) {
  const Index groups = n.list("group", 1, 1)[0];
  return regroup(x, at, at + 1, {groups, x.sizes[at] / groups});
}

enum ConvolutionLabel : std::int8_t { sample = -1, channel_group = -2, in_channel = -3, out_channel = -4 };

/// `leading`, and then `count` labels from `first` on.
inline Labels followed(Labels leading, int first, std::size_t count) {
  for (const int label : labels_from(first, count)) leading.push_back(label);
  return leading;
}

inline Array conv_node(NodeView& n) {
  const Array& kernel = n.of_rank(1, 3);
  const std::vector<Sweeping> windows = windows_of(n, Lengths(kernel.sizes.begin() + 2, kernel.sizes.end()));
  const std::size_t count = windows.size();
  const Array x = in_groups(n, n[0], 1), all = unfolded(x, windows, 0);
  if (x.sizes[2] != kernel.sizes[1])
    fail("its kernel has ", kernel.sizes[1], " channels, and its input ", x.sizes[2]);
  const Array made =
      multiplied(array_of(all.ref, all.axes), followed({sample, channel_group, in_channel}, 0, 2 * count),
                 in_groups(n, kernel, 0),
                 followed({channel_group, out_channel, in_channel}, static_cast<int>(count), count),
                 followed({sample, channel_group, out_channel}, 0, count));
  return with_bias(n, flatten(made, 1, 3));
}

/// All that the windows cover. The caller crops it.
inline Array spread_out(Array x, Array kernel, const std::vector<Sweeping>& windows) {
  require_same_type(x, kernel);
  require_type<Div>(x);
  const std::size_t count = windows.size();
  for (std::size_t k = 0; k < count; ++k) {
    if (x.axes[3 + k].size() > 1) single(x, 3 + k);
    if (kernel.axes[3 + k].size() > 1) single(kernel, 3 + k);
  }
  std::vector<Shape> axes =
      Alignment(
          {{&x, followed({sample, channel_group, in_channel}, 0, count)},
           {&kernel, followed({channel_group, in_channel, out_channel}, static_cast<int>(count), count)}})
          .axes(followed({sample, channel_group, out_channel}, 0, count));
  for (std::size_t k = 0; k < count; ++k) {
    single(x, 3 + k, kernel.ref.shape());
    single(kernel, 3 + k, x.ref.shape());
    axes[3 + k] = x.axes[3 + k];
  }
  const Shape kept = common_dims(in_order(x.ref.shape(), axes[2]), Array{x.ref, x.dtype, {}, axes}.factors());
  InlineVector<WindowSpec, max_slides> specs;
  Shape made;
  for (std::size_t k = 0; k < count; ++k) {
    const Sweeping& own = windows[k];
    made.push_back(x.scene().fresh(checked_product(x.sizes[3 + k] - 1, own.stride) + own.span(),
                                   {x.ref.shape(), kernel.ref.shape(), made}));
    specs.push_back(
        {kept.find(axes[3 + k][0]), kernel.axes[3 + k][0], made.back(), own.stride, own.dilation});
    axes[3 + k] = {made.back()};
  }
  return array_of(fold_at(x.ref, kernel.ref, kept, specs), axes);
}

inline Array conv_transpose_node(NodeView& n) {
  const Array& kernel = n.of_rank(1, 3);
  std::vector<Sweeping> windows = stated_windows(n, Lengths(kernel.sizes.begin() + 2, kernel.sizes.end()));
  if (n[0].sizes[1] != kernel.sizes[0])
    fail("its kernel has ", kernel.sizes[0], " channels, and its input ", n[0].sizes[1]);
  Array made = flatten(spread_out(in_groups(n, n[0], 1), in_groups(n, kernel, 0), windows), 1, 3);
  const std::string automatic = automatic_padding(n);
  const Lengths more = n.list("output_padding", windows.size(), 0),
                wanted = n.list("output_shape", windows.size(), 1);
  for (std::size_t k = 0; k < windows.size(); ++k) {
    Sweeping& own = windows[k];
    const bool is_stated = n.has_attribute("output_shape");
    const Index excess =
        made.sizes[2 + k] + more[k] - (is_stated ? wanted[k] : n[0].sizes[2 + k] * own.stride);
    if (is_stated || automatic.starts_with("SAME")) own.pad_by(excess, automatic == "SAME_UPPER");
    made = padded(made, 2 + k, -own.before, more[k] - own.after);
  }
  return with_bias(n, made);
}

inline void add_windows(Operators& all) {
  all.add("Conv", [](NodeView& n) { return conv_node(n); });
  all.add("ConvTranspose", [](NodeView& n) { return conv_transpose_node(n); });
  all.add("MaxPool", [](NodeView& n) {
    return n.pass_over({"storage_order"}), pooled<MaxPool>(n[0], pool_windows(n), -infinity);
  });
  all.add("AveragePool", [](NodeView& n) { return average_pool_node(n); });
  all.add("LpPool", [](NodeView& n) {
    return norm_of_order(n[0], n.integer("p", 2),
                         [&](const Array& x) { return pooled<SumOver>(x, pool_windows(n)); });
  });
  all.add("GlobalAveragePool", [](NodeView& n) { return average(n[0], axes_from(2, n[0].rank())); });
  all.add("GlobalMaxPool", [](NodeView& n) { return reduce<MaxOver>(n[0], axes_from(2, n[0].rank())); });
  all.add("LpNormalization", [](NodeView& n) {
    const Array norm =
        norm_of_order(n[0], n.integer("p", 2), [&](const Array& x) { return total(x, {n.axis(-1)}); });
    return n[0] / either(same(norm, 0), 1, norm);
  });
  all.add("LRN", [](NodeView& n) {
    const Array& x = n.of_rank(0, 2);
    const Index size = n.list("size", 1, 1)[0];
    AxisList order = axes_from(0, x.rank());
    std::swap(order[1], order.back());
    const Array sums =
        transpose(pooled<SumOver>(transpose(x * x, order), {{size, 1, 1, (size - 1) / 2, size / 2}}), order);
    return x / apply<Pow>(n.real("bias", 1) + n.real("alpha", 1e-4) / static_cast<double>(size) * sums,
                          n.real("beta", 0.75));
  });
}

}  // namespace tgraph::detail::onnx
