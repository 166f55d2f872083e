// A rank's piece of a distributed tensor, apart from any graph.
#pragma once

#include <memory>
#include <tgraph/core/guards.hpp>
#include <tgraph/graph/ranges.hpp>
#include <tgraph/shard/dist_attr.hpp>
#include <tgraph/shard/propagate.hpp>
#include <tgraph/tensor/tensor.hpp>

namespace tgraph {
namespace detail {

/// All but its elements. Tensors share one for as long as they can, so that comparing them is cheap.
struct Sharding {
  PortableDist dist;
  Extents global, offsets;
  friend bool operator==(const Sharding&, const Sharding&) = default;
};

/// `cut` has the dimensions of a rank's piece.
inline Sharding sharding_of(const Graph& graph, const Ranges& ranges, const Shape& cut, const Dist& dist) {
  Sharding sharding{portable(graph, dist), {}, {}};
  for (const Id dim : cut) {
    sharding.global.push_back(ranges[dim].global);
    sharding.offsets.push_back(ranges[dim].offset);
  }
  return sharding;
}

/// Makes the input node `id` stand for a rank's piece or share of a tensor that lies as `dist` says.
inline Id declare_input(Graph& graph, Id id, const Dist& dist) {
  if (dist.mesh == none) return id;
  return append_after<FromLocal>(
      graph, id, Placing{.from = graph.dists.intern({dist.mesh}), .to = graph.dists.intern(dist)});
}

/// A merged dimension breaks only between indices of its first factor, and graphs may differ on what that is.
inline void check_piece(const Graph& graph, const Ranges& ranges, const Shape& cut, const Extents& sizes,
                        const Extents& offsets) {
  for (int p = 0; p < cut.size(); ++p) {
    const Range wanted = ranges[cut[p]];
    if (wanted.size == sizes[p] && (wanted.offset == offsets[p] || wanted.size == 0)) continue;
    fail("tgraph: a tensor has ", sizes[p], " indices of ", graph.dims[cut[p]].name, " from ", offsets[p],
         " on, but here this rank needs ", wanted.size, " from ", wanted.offset,
         ". It was cut for another mesh, or at other boundaries.");
  }
}

struct DistAccess {
  template <class D>
  static D make(std::shared_ptr<const Sharding> sharding, const Extents& local) {
    return D(std::move(sharding), local);
  }
  static const auto& sharding(const auto& tensor) {
    present(tensor.sharding_, "DistTensor");
    return tensor.sharding_;
  }
};

}  // namespace detail

/// Get one from `Eager::hold` or an OpObject. A rank outside its mesh has no elements.
template <Element T, Dimension... Ds>
class DistTensor {
 public:
  using Shape = std::array<Index, sizeof...(Ds)>;

  /// Those of the whole.
  [[nodiscard]] Shape sizes() const { return detail::to_array<sizeof...(Ds)>(sharding().global); }
  /// Of this rank's piece, in the whole.
  [[nodiscard]] Shape offsets() const { return detail::to_array<sizeof...(Ds)>(sharding().offsets); }
  [[nodiscard]] const Shape& local_sizes() const { return local_sizes_; }

  /// This rank's piece or share, in row-major order.
  [[nodiscard]] std::span<T> local_values() { return detail::span_of(values_); }
  [[nodiscard]] std::span<const T> local_values() const { return detail::span_of(values_); }

  [[nodiscard]] Distribution distribution() const {
    const auto& placements = sharding().dist.placements;
    return {sizeof...(Ds), {placements.begin(), placements.end()}};
  }

 private:
  friend struct detail::DistAccess;
  DistTensor(std::shared_ptr<const detail::Sharding> sharding, const detail::Extents& local)
      : sharding_(std::move(sharding)),
        local_sizes_(detail::to_array<sizeof...(Ds)>(local)),
        values_(static_cast<std::size_t>(detail::dense_view(nullptr, dtype_of<T>, local).count())) {}

  [[nodiscard]] const detail::Sharding& sharding() const { return detail::present(sharding_, "DistTensor"); }

  std::shared_ptr<const detail::Sharding> sharding_;
  Shape local_sizes_;
  std::valarray<T> values_;
};

}  // namespace tgraph
