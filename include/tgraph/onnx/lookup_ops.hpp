// ONNX's operators that go by indices, and its losses.
#pragma once

#include <tgraph/onnx/call.hpp>

namespace tgraph::detail::onnx {

inline Array gather_node(NodeView& n) {
  const std::size_t axis = n.axis(0);
  const Index size = n[0].sizes[axis];
  if (!n[1].known || n[1].count() != 1) return taken(n[0], axis, from_start(n[1], size));
  const Index index = n.value(1);
  return regroup(part(n[0], axis, index < 0 ? index + size : index, 1), axis, axis + 1, n[1].sizes);
}

/// The last axis of `indices` has one for each axis of `data` from `first` on. Returns their row-major
/// numbers, and -1 for any that is out of range, on which a look-up fails.
inline Array flat_indices(const Array& data, std::size_t first, const Array& indices) {
  const std::size_t last = indices.rank() - 1;
  if (indices.sizes[last] < 1 || first + static_cast<std::size_t>(indices.sizes[last]) > data.rank())
    fail("its indices ", sizes_text(indices.sizes), " do not suit its data ", sizes_text(data.sizes));
  Array flat = without_axes(counting(data.scene(), 1), {0});
  for (Index k = 0; k < indices.sizes[last]; ++k) {
    const Index size = data.sizes[first + static_cast<std::size_t>(k)];
    const Array own = from_start(without_axes(part(indices, last, k, 1), {last}), size);
    flat = either((flat >= 0) & (own >= 0) & (own < static_cast<double>(size)),
                  flat * static_cast<double>(size) + own, -1);
  }
  return flat;
}

inline Array gather_nd_node(NodeView& n) {
  const std::size_t batch = NodeView::axis_at(n.integer("batch_dims", 0), n.of_rank(1, 1).rank());
  const Array flat = flat_indices(n[0], batch, n[1]);
  const Array table = flatten(n[0], batch, batch + static_cast<std::size_t>(n[1].sizes.back()));
  Labels of_table = labels_from(0, batch), result = labels_from(0, flat.rank() + table.rank() - batch - 1);
  of_table.push_back(none);
  of_table.insert(of_table.end(), result.begin() + static_cast<Index>(flat.rank()), result.end());
  return look_up(table, of_table, batch, flat, labels_from(0, flat.rank()), result);
}

/// Of several values for one place, the last stays.
inline Array written(NodeView& n, const Array& data, std::size_t axis, const Array& indices,
                     const Array& values) {
  require_same_type(data, values);
  const auto spread = [&](const Array& x) {
    Array all = scattered(x, axis, indices, data.sizes[axis]);
    for (std::size_t p = 0; p < data.rank(); ++p) all = padded(all, p, 0, data.sizes[p] - all.sizes[p]);
    return all;
  };
  if (n.word("reduction", {"none", "add"}) == "add") return data + spread(values);
  const Array order = along_lines<Argsort>(indices, axis, DType::i64),
              sorted = taken_along(indices, axis, order);
  const Array is_last = differs(sorted + 1, padded(sorted + 1, axis, -1, 1));
  Array sources = scattered(either(is_last, order + 1, 0), axis, sorted, data.sizes[axis]);  // 0 for none
  Array found = taken_along(values, axis,
                            expand(larger(sources - 1, 0), with_size(values, axis, data.sizes[axis]).sizes));
  sources = expand(sources, found.sizes);
  for (std::size_t p = 0; p < data.rank(); ++p) {
    const Index more = data.sizes[p] - found.sizes[p];
    found = padded(found, p, 0, more), sources = padded(sources, p, 0, more);
  }
  return either(sources > 0, found, data);
}

inline Array scatter_elements_node(NodeView& n) {
  if (n[1].sizes != n[2].sizes || n[1].rank() != n[0].rank())
    fail("its data, indices and updates do not suit each other");
  return written(n, n[0], n.axis(0), from_start(n[1], n[0].sizes[n.axis(0)]), n[2]);
}

inline Array scatter_nd_node(NodeView& n) {
  const Array flat = flat_indices(n[0], 0, n.of_rank(1, 1));
  const Array data = flatten(n[0], 0, static_cast<std::size_t>(n[1].sizes.back()));
  Lengths column(data.rank(), 1);
  column[0] = flat.count();
  return reshape(
      written(n, data, 0, reshape(flat, column), reshape(n[2], with_size(data, 0, flat.count()).sizes)),
      n[0].sizes);
}

inline Array one_hot_node(NodeView& n) {
  const std::size_t axis = NodeView::axis_at(n.integer("axis", -1), n[0].rank() + 1);
  const Index depth = n.value(1);
  const Array indices = regroup(from_start(as(DType::i64, n[0]), count_of(Lengths{depth})), axis, axis, {1}),
              values = reshape(n[2], {2});
  return either(same(indices, counting(n.scene, depth, axis, indices.rank())), part(values, 0, 1, 1),
                part(values, 0, 0, 1));
}

/// `logarithms` has the classes along axis 1.
inline Array likelihood_loss(NodeView& n, const Array& logarithms) {
  const Array labels = as(DType::i64, n.of_rank(1, 1));
  const Array counts = n.has_attribute("ignore_index")
                           ? differs(labels, static_cast<double>(n.integer("ignore_index")))
                           : same(labels, labels);
  const Array classes = either(counts, labels, 0);
  const Array weights =
      n.has(2) ? either(counts, taken(n.of_rank(2, 1, 1), 0, classes), 0) : as(logarithms.dtype, counts);
  const Array picked = without_axes(taken_along(logarithms, 1, regroup(classes, 1, 1, {1})), {1});
  Array losses = either(counts, 0 - picked * weights, 0);
  const std::string reduction = n.word("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const AxisList every = axes_from(0, losses.rank());
  return reshape(reduction == "sum" ? total(losses, every) : total(losses, every) / total(weights, every),
                 {});
}

inline void add_lookups(Operators& all) {
  all.add("Gather", [](NodeView& n) { return gather_node(n); });
  all.add("GatherElements",
          [](NodeView& n) { return taken_along(n[0], n.axis(0), from_start(n[1], n[0].sizes[n.axis(0)])); });
  all.add("GatherND", [](NodeView& n) { return gather_nd_node(n); });
  all.add("ScatterElements", [](NodeView& n) { return scatter_elements_node(n); });
  all["Scatter"] = all["ScatterElements"];
  all.add("ScatterND", [](NodeView& n) { return scatter_nd_node(n); });
  all.add("OneHot", [](NodeView& n) { return one_hot_node(n); }, {1});
  all.add("NegativeLogLikelihoodLoss", [](NodeView& n) { return likelihood_loss(n, n.of_rank(0, 2)); });
  all.add("SoftmaxCrossEntropyLoss", [](NodeView& n) {
    const Array logarithms = log_softmax_over(n.of_rank(0, 2), {1});
    return Arrays{likelihood_loss(n, logarithms), logarithms};
  });
}

}  // namespace tgraph::detail::onnx
