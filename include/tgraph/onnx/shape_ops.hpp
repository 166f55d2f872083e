// ONNX's operators that make constants, or only move elements.
#pragma once

#include <tgraph/onnx/call.hpp>

namespace tgraph::detail::onnx {

inline const Stored& stored_in(const Initializer& tensor) {
  if (!tensor.fault.empty()) fail(tensor.fault);
  return tensor.stored;
}

inline Array constant_node(NodeView& n) {
  if (const auto& tensor = n.attribute("value").tensor) return constant_array(n.scene, stored_in(*tensor));
  for (const std::string name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    if (!n.has_attribute(name)) continue;
    const Attribute& given = n.attribute(name);
    const Array list =
        constant_array(n.scene, name.starts_with("value_int")
                                    ? stored_list(given.integers)
                                    : stored_list(std::vector<f32>(given.reals.begin(), given.reals.end())));
    return name.ends_with('s') ? list : reshape(list, {});
  }
  fail("only a dense value of numbers is supported");
}

inline Array range_node(NodeView& n) {
  n.pass_over({"stash_type"});
  const double count = std::ceil((n.value<double>(1) - n.value<double>(0)) / n.value<double>(2));
  if (!(count < 0x1p48)) fail("it has no end");
  const Array steps = as(n[0].dtype, counting(n.scene, static_cast<Index>(std::max(count, 0.0))));
  return steps.is_empty() ? steps : reshape(n[0], {}) + steps * reshape(n[2], {});
}

inline Array reshape_node(NodeView& n) {
  Lengths sizes = n.values(1);
  const bool allows_zero = n.flag("allowzero");
  for (std::size_t p = 0; p < sizes.size() && p < n[0].rank() && !allows_zero; ++p)
    sizes[p] = sizes[p] == 0 ? n[0].sizes[p] : sizes[p];
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    *open = n[0].count() / std::max<Index>(count_of(sizes), 1);
  }
  return reshape(n[0], sizes);
}

/// An end of a slice, from -1 or 0 to `size` - 1 or `size`.
inline Index clamped(Index index, Index size, Index least, Index most) {
  return std::clamp(index < 0 ? index + size : index, least, std::max(least, most));
}

inline Array slice_node(NodeView& n) {
  Array x = n[0];
  const Lengths starts = n.integers("starts", 1), ends = n.integers("ends", 2), named = n.integers("axes", 3);
  const Lengths steps = n.has(4) ? n.values(4) : Lengths(starts.size(), 1);
  const AxisList axes =
      named.empty() ? axes_from(0, std::min(starts.size(), x.rank())) : NodeView::axes_at(named, x.rank());
  if (axes.size() != starts.size() || ends.size() != starts.size() || steps.size() != starts.size() ||
      std::ranges::count(steps, 0) > 0)
    fail("its starts, ends, axes and steps do not suit each other");
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const Index size = x.sizes[axes[k]], step = std::clamp(steps[k], -max_elements, max_elements),
                back = step < 0 ? 1 : 0;
    const Index start = clamped(starts[k], size, 0, size - back),
                end = clamped(ends[k], size, -back, size - back);
    const Index count =
        size == 0 ? 0 : ceil_div(std::max<Index>(step < 0 ? start - end : end - start, 0), std::abs(step));
    if (count == 0 || x.is_empty()) {
      x = with_size(x, axes[k], count);
    } else {
      x = step == 1 || count == 1
              ? part(x, axes[k], start, count)
              : taken(x, axes[k],
                      counting(n.scene, count) * static_cast<double>(step) + static_cast<double>(start));
    }
  }
  return x;
}

inline Arrays split_node(NodeView& n) {
  n.pass_over({"num_outputs"});
  const std::size_t axis = n.axis(0);
  const Index size = n[0].sizes[axis],
              each = ceil_div(size, std::max<Index>(static_cast<Index>(n.outputs()), 1));
  const Lengths given = n.integers("split", 1);
  if (!given.empty() && given.size() != n.outputs())
    fail("it has ", given.size(), " sizes for ", n.outputs(), " outputs");
  Arrays parts;
  Index start = 0;
  while (parts.size() < n.outputs()) {
    parts.push_back(
        part(n[0], axis, start, given.empty() ? std::min(each, size - start) : given[parts.size()]));
    start += parts.back().sizes[axis];
  }
  if (start != size) fail("its parts have ", start, " indices, and its input ", size);
  return parts;
}

inline Array pad_node(NodeView& n) {
  Array x = n[0];
  const Lengths pads = n.integers("pads", 1);
  const AxisList axes = NodeView::axes_at(n.has(3) ? n.values(3) : Lengths{}, x.rank());
  if (pads.size() != 2 * axes.size()) fail("it has ", pads.size(), " pads for ", axes.size(), " axes");
  const std::string mode = n.word("mode", {"constant", "edge", "reflect", "wrap"});
  const Array fill = n.has(2) ? reshape(n[2], {}) : scalar_like(x, n.real("value", 0));
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const std::size_t axis = axes[k];
    x = padded(x, axis, std::min<Index>(pads[k], 0), std::min<Index>(pads[axes.size() + k], 0));
    const Index before = std::max<Index>(pads[k], 0), after = std::max<Index>(pads[axes.size() + k], 0);
    if (before == 0 && after == 0) continue;
    const Array wide = padded(x, axis, before, after),
                places = counting_along(wide, axis) - static_cast<double>(before);
    const auto size = static_cast<double>(x.sizes[axis]),
               period = mode == "wrap" ? size : std::max(2 * size - 2, 1.0);
    const Array turn = places - apply<FloorDiv>(places, period) * period;
    x = mode != "constant"              ? taken(x, axis,
                                                reshape(mode == "edge"   ? smaller(larger(places, 0), size - 1)
                                                        : mode == "wrap" ? turn
                                                                         : smaller(turn, period - turn),
                                                        {wide.sizes[axis]}))
        : n.scene.scalar(fill.ref) == 0 ? wide
                                        : either((places >= 0) & (places < size), wide, fill);
  }
  return x;
}

inline Array tile_node(NodeView& n) {
  Array x = n[0];
  const Lengths times = n.values(1);
  if (times.size() != x.rank()) fail("it has ", times.size(), " repeats for ", x.rank(), " axes");
  for (std::size_t p = 0; p < times.size(); ++p) {
    const Array apart = regroup(x, p, p, {1});
    x = flatten(expand(apart, with_size(apart, p, times[p]).sizes), p, p + 2);
  }
  return x;
}

/// Between channels and blocks of pixels.
inline Array shuffle_node(NodeView& n, bool to_space) {
  const Array& x = n.of_rank(0, 4, 4);
  const Index block = n.list("blocksize", 1, 1)[0], batch = x.sizes[0], channels = x.sizes[1],
              height = x.sizes[2], width = x.sizes[3];
  const bool blocks_first = n.word("mode", {"DCR", "CRD"}) == "DCR";
  if (!to_space) {
    const Array parts = reshape(x, {batch, channels, height / block, block, width / block, block});
    return flatten(transpose(parts, blocks_first ? AxisList{0, 3, 5, 1, 2, 4} : AxisList{0, 1, 3, 5, 2, 4}),
                   1, 4);
  }
  const Index rest = channels / block / block;
  const Array parts = blocks_first ? transpose(regroup(x, 1, 2, {block, block, rest}), {0, 3, 4, 1, 5, 2})
                                   : transpose(regroup(x, 1, 2, {rest, block, block}), {0, 1, 4, 2, 5, 3});
  return flatten(flatten(parts, 4, 6), 2, 4);
}

inline void add_shapes(Operators& all) {
  all.add("Identity", [](NodeView& n) { return n[0]; });
  all.add("Constant", [](NodeView& n) { return constant_node(n); });
  all.add("ConstantOfShape",
          [](NodeView& n) {
            const auto& given = n.attribute("value").tensor;
            return expand(
                reshape(constant_array(n.scene, given ? stored_in(*given) : stored_list(std::vector<f32>{0})),
                        {}),
                n.values(0));
          },
          {0});
  all.add("Shape",
          [](NodeView& n) {
            const auto rank = static_cast<Index>(n[0].rank());
            const Index start = clamped(n.integer("start", 0), rank, 0, rank),
                        end = std::max(start, clamped(n.integer("end", rank), rank, 0, rank));
            return constant_array(n.scene,
                                  stored_list(Lengths(n[0].sizes.begin() + start, n[0].sizes.begin() + end)));
          },
          {}, {0});
  all.add(
      "Size",
      [](NodeView& n) { return reshape(constant_array(n.scene, stored_list(Lengths{n[0].count()})), {}); },
      {}, {0});
  all.add("Range", [](NodeView& n) { return range_node(n); }, {0, 1, 2});
  all.add("EyeLike",
          [](NodeView& n) {
            const Array& x = n.of_rank(0, 2, 2);
            return as(
                n.has_attribute("dtype") ? dtype_numbered(n.integer("dtype")) : x.dtype,
                same(counting_along(x, 1) - counting_along(x, 0), static_cast<double>(n.integer("k", 0))));
          },
          {}, {0});
  all.add("Reshape", [](NodeView& n) { return reshape_node(n); }, {1});
  all.add("Flatten", [](NodeView& n) {
    const std::size_t rank = n[0].rank(),
                      axis = n.integer("axis", 1) == static_cast<Index>(rank) ? rank : n.axis(1);
    return flatten(flatten(n[0], axis, rank), 0, axis);
  });
  all.add("Squeeze",
          [](NodeView& n) {
            const Lengths given = n.integers("axes", 1);
            AxisList axes = NodeView::axes_at(given, n[0].rank());
            if (given.empty()) std::erase_if(axes, [&](std::size_t axis) { return n[0].sizes[axis] != 1; });
            return without_axes(n[0], axes);
          },
          {1});
  all.add("Unsqueeze",
          [](NodeView& n) {
            const Lengths given = n.integers("axes", 1);
            AxisList axes = given.empty() ? AxisList{} : NodeView::axes_at(given, n[0].rank() + given.size());
            std::ranges::sort(axes);
            Lengths sizes = n[0].sizes;
            for (const std::size_t axis : axes) sizes.insert(sizes.begin() + static_cast<Index>(axis), 1);
            return reshape(n[0], sizes);
          },
          {1});
  all.add("Transpose", [](NodeView& n) {
    AxisList order = NodeView::axes_at(n.attribute("perm").integers, n[0].rank());
    if (!n.has_attribute("perm")) std::ranges::reverse(order);
    return transpose(n[0], order);
  });
  all.add("Expand", [](NodeView& n) { return expand(n[0], n.values(1)); }, {1});
  all.add("Tile", [](NodeView& n) { return tile_node(n); }, {1});
  all.add("Concat", [](NodeView& n) { return joined(n.all(), n.axis()); });
  all.add("Slice", [](NodeView& n) { return slice_node(n); }, {1, 2, 3, 4});
  all.add("Split", [](NodeView& n) { return split_node(n); }, {1});
  all.add("Pad", [](NodeView& n) { return pad_node(n); }, {1, 3});
  all.add("CenterCropPad",
          [](NodeView& n) {
            Array x = n[0];
            const Lengths sizes = n.values(1);
            const AxisList axes = NodeView::axes_at(n.attribute("axes").integers, x.rank());
            if (sizes.size() != axes.size() || count_of(sizes) == 0) fail("its shape does not suit its axes");
            for (std::size_t k = 0; k < axes.size(); ++k) {
              const Index more = sizes[k] - x.sizes[axes[k]];
              x = padded(x, axes[k], more / 2, more - more / 2);
            }
            return x;
          },
          {1});
  all.add("DepthToSpace", [](NodeView& n) { return shuffle_node(n, true); });
  all.add("SpaceToDepth", [](NodeView& n) { return shuffle_node(n, false); });
  all.add("Trilu", [](NodeView& n) {
    const Array& x = n.of_rank(0, 2);
    const Array diagonal = n.has(1) ? reshape(n[1], {}) : counting(n.scene, 1);
    const bool is_upper = n.flag("upper", true);
    if (x.is_empty()) return x;
    const Array offsets = counting_along(x, x.rank() - 1) - counting_along(x, x.rank() - 2);
    return either(is_upper ? offsets >= diagonal : offsets <= diagonal, x, 0);
  });
}

}  // namespace tgraph::detail::onnx
