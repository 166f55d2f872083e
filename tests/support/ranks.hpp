// Runs a check on every rank of a mesh. Catch2's assertions are for one thread, so ranks return values.
#pragma once

#include "support/tensors.hpp"

namespace typed {

struct X : tg::Axis<"x"> {};
struct Y : tg::Axis<"y"> {};
using Line = tg::Mesh<X>;
using Grid = tg::Mesh<X, Y>;
using R = tg::Replicate;
using P = tg::Partial<tg::Sum>;
template <class D>
using S = tg::Shard<D>;

/// What `body(options, rank)` returns on each rank.
template <class Body>
auto on_ranks(const std::string& mesh, const tg::Sizes& sizes, const Body& body) {
  const tg::MeshShape shape(mesh);
  std::vector<decltype(body(tg::Options{}, 0))> results(static_cast<std::size_t>(shape.ranks()));
  tg::run_ranks(static_cast<int>(shape.ranks()), [&](tg::Communicator& ranks) {
    const tg::Options options{.sizes = sizes, .mesh = shape, .communicator = &ranks, .threads = 1};
    results[static_cast<std::size_t>(ranks.rank())] = body(options, ranks.rank());
  });
  return results;
}

/// The elements of all results, one after another.
template <class... Views>
Numbers numbers(const std::tuple<Views...>& views) {
  Numbers all;
  std::apply(
      [&](const auto&... view) { (all.insert(all.end(), view.values().begin(), view.values().end()), ...); },
      views);
  return all;
}

template <class... Ds>
Tensor<f64, Ds...> counting(const std::array<Index, sizeof...(Ds)>& sizes) {
  Tensor<f64, Ds...> tensor(sizes);
  std::iota(tensor.values().begin(), tensor.values().end(), 0);
  return tensor;
}

inline Numbers counting_to(std::size_t count) {
  Numbers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// The kinds of a graph's collectives, in their order.
template <class Graph>
constexpr bool communicates_by(std::initializer_list<std::string_view> kinds) {
  return std::ranges::equal(Graph::collectives(), kinds, {}, &tg::Collective::kind);
}

}  // namespace typed
