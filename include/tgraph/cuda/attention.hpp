// Attention a tile of scores at a time, in shared memory, with a running softmax. Tiles that the mask hides
// are skipped. The backward pass takes three launches, in which every sum belongs to one block, so it needs
// no atomics.
#pragma once

#include <cmath>
#include <tgraph/core/attention.hpp>
#include <tgraph/cuda/tile.hpp>
#include <tgraph/graph/table.hpp>

namespace tgraph::detail::cuda {

enum class AttentionPass : std::uint8_t { output, statistics, of_queries, of_keys };

/// Of one query: the logarithm of its softmax's denominator, and the mean gradient of its weights.
template <class T>
struct QueryStatistics {
  T log_total, mean;
};

/// For up to `Width` features and values.
template <class T, int Width, AttentionPass Pass>
struct AttentionTiles {
  static constexpr int threads = tile_threads;
  static constexpr int size = tile_rows;
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  struct Shared {
    SharedTile<T, Width> q, k, v;
    SharedTile<T, Pass == AttentionPass::output ? 0 : Width> grad;
    SharedTile<T, size> weights, slopes;
    bool seen[size][size];
    T top[size], total[size], shrink[size];
  };

  AttentionProblem p;
  QueryStatistics<T>* statistics;  // [item, query]
  /// If there is one, the mask holds each query's position as an i64. It sees the key there, and this many
  /// before it.
  Index reach = none;

  [[nodiscard]] TGRAPH_HOST_DEVICE Index tiles() const {
    return ceil_div(Pass == AttentionPass::of_keys ? p.keys : p.queries.size, size);
  }
  [[nodiscard]] Index blocks() const { return p.items * tiles(); }

  template <class Block>
  TGRAPH_HOST_DEVICE void operator()(Block& block, Shared& shared) const {
    const Index item = block.index / tiles();
    const Index own = block.index % tiles() * size;
    if constexpr (Pass == AttentionPass::output || Pass == AttentionPass::statistics) {
      forward(block, shared, item, own);
    } else {
      backward(block, shared, item, own);
    }
  }

 private:
  [[nodiscard]] TGRAPH_HOST_DEVICE T scale() const { return 1 / std::sqrt(static_cast<T>(p.features)); }

  [[nodiscard]] TGRAPH_HOST_DEVICE T score(T product, Index item, Index query, Index key) const {
    if (p.bias.data == nullptr) return product * scale();
    return product * scale() + load<T>(p.bias.data, p.bias.stored,
                                       p.offset(p.bias, item) + query * p.bias.row + key * p.bias.column);
  }

  TGRAPH_HOST_DEVICE void read_rows(int thread, SharedTile<T, Width>& tile, const AttentionTensor& tensor,
                                    Index item, Index first, Index rows, Index columns) const {
    const Index start = p.offset(tensor, item);
    fill_tile<Width>(thread, tile, [&](int i, int j) {
      return first + i < rows && j < columns
                 ? load<T>(tensor.data, tensor.stored, start + (first + i) * tensor.row + j * tensor.column)
                 : T{0};
    });
  }

  TGRAPH_HOST_DEVICE void read_queries(int thread, Shared& shared, Index item, Index first) const {
    read_rows(thread, shared.q, p.q, item, first, p.queries.size, p.features);
    if constexpr (Pass != AttentionPass::output)
      read_rows(thread, shared.grad, p.grad, item, first, p.queries.size, p.values);
  }

  TGRAPH_HOST_DEVICE void read_keys(int thread, Shared& shared, Index item, Index first) const {
    read_rows(thread, shared.k, p.k, item, first, p.keys, p.features);
    read_rows(thread, shared.v, p.v, item, first, p.keys, p.values);
  }

  TGRAPH_HOST_DEVICE void write_rows(int thread, TileSums<T, Width>& sums, const AttentionTensor& tensor,
                                     Index item, Index first, Index rows, Index columns,
                                     const auto& factor) const {
    if (tensor.data == nullptr) return;
    T* const start = static_cast<T*>(tensor.data) + p.offset(tensor, item);
    sums.for_each(thread, [&](int i, int j, T sum) {
      if (first + i < rows && j < columns)
        start[(first + i) * tensor.row + j * tensor.column] = sum * factor(i);
    });
  }

  /// Reads a tile of the mask, and returns whether any of it holds.
  template <class Block>
  TGRAPH_HOST_DEVICE bool sees_any(Block& block, Shared& shared, Index item, Index query, Index key) const {
    const Index start = p.offset(p.mask, item);
    const auto sees = [&](Index i, Index j) {
      const Index at = start + i * p.mask.row + j * p.mask.column;
      if (reach == none) return static_cast<const bool*>(p.mask.data)[at];
      const i64 position = static_cast<const i64*>(p.mask.data)[at];
      return j <= position && position - j <= reach;
    };
    return block.any([&](int thread) {
      bool any = false;
      fill_tile<size>(thread, shared.seen, [&](int i, int j) {
        const bool holds = query + i < p.queries.size && key + j < p.keys && sees(query + i, key + j);
        any = any || holds;
        return holds;
      });
      return any;
    });
  }

  /// Calls `visit(query, key, product)` for this thread's part of `a` times the transpose of `b`.
  TGRAPH_HOST_DEVICE static void products(int thread, const SharedTile<T, Width>& a,
                                          const SharedTile<T, Width>& b, Index depth, const auto& visit) {
    TileSums<T, size> sums;
    sums.clear();
    sums.add(
        thread, static_cast<int>(depth), [&](int i, int f) { return a[i][f]; },
        [&](int f, int j) { return b[j][f]; });
    sums.for_each(thread, visit);
  }

  [[nodiscard]] TGRAPH_HOST_DEVICE T kept(Index first_score, Index query, Index key) const {
    return p.rate > 0 ? p.kept<T>(first_score + query * p.keys + key) : T{1};
  }

  template <class Block>
  TGRAPH_HOST_DEVICE void forward(Block& block, Shared& shared, Index item, Index query) const {
    const Index first_score = p.first_score(item);
    typename Block::template Local<TileSums<T, Width>> sums;
    block.each([&](int thread) {
      read_queries(thread, shared, item, query);
      sums(thread).clear();
      if (thread < size) shared.top[thread] = -infinity;
      if (thread < size) shared.total[thread] = 0;
    });
    for (Index key = 0; key < p.keys; key += size) {
      if (!sees_any(block, shared, item, query, key)) continue;
      block.each([&](int thread) { read_keys(thread, shared, item, key); });
      block.each([&](int thread) {
        products(thread, shared.q, shared.k, p.features, [&](int i, int j, T sum) {
          shared.slopes[i][j] = shared.seen[i][j] ? score(sum, item, query + i, key + j) : -infinity;
        });
      });
      block.each([&](int i) {
        if (i >= size) return;
        T top = shared.top[i];
        for (int j = 0; j < size; ++j) top = shared.slopes[i][j] > top ? shared.slopes[i][j] : top;
        const T base = top == -infinity ? 0 : top;  // a query may see nothing until a later tile
        shared.shrink[i] = std::exp(shared.top[i] - base);
        shared.top[i] = top;
        T total = shared.total[i] * shared.shrink[i];
        for (int j = 0; j < size; ++j) {
          const T power = std::exp(shared.slopes[i][j] - base);
          total += power;
          shared.weights[i][j] = power * kept(first_score, query + i, key + j);
        }
        shared.total[i] = total;
      });
      block.each([&](int thread) {
        sums(thread).for_each(thread, [&](int i, int, T& sum) { sum *= shared.shrink[i]; });
        sums(thread).add(
            thread, size, [&](int i, int j) { return shared.weights[i][j]; },
            [&](int j, int f) { return shared.v[j][f]; });
      });
    }
    const auto is_blind = [&](int i) { return shared.total[i] == 0; };  // it has seen no key
    const auto inverse = [&](int i) { return is_blind(i) ? T{0} : 1 / shared.total[i]; };
    if constexpr (Pass == AttentionPass::output) {
      block.each([&](int thread) {
        write_rows(thread, sums(thread), p.results[0], item, query, p.queries.size, p.values, inverse);
      });
    } else {
      block.each([&](int thread) {
        sums(thread).for_each(thread, [&](int i, int f, T sum) { shared.grad[i][f] *= sum; });
      });
      block.each([&](int i) {
        if (i >= size || query + i >= p.queries.size) return;
        T mean = 0;
        for (int f = 0; f < p.values; ++f) mean += shared.grad[i][f];
        statistics[item * p.queries.size + query + i] = {
            is_blind(i) ? T{0} : shared.top[i] + std::log(shared.total[i]), mean * inverse(i)};
      });
    }
  }

  /// Leaves a tile's weights after dropout, and the gradient of its scores.
  TGRAPH_HOST_DEVICE void differentiate(int thread, Shared& shared, Index item, Index query,
                                        Index key) const {
    const Index first_score = p.first_score(item);
    const QueryStatistics<T>* const of = statistics + item * p.queries.size + query;
    products(thread, shared.q, shared.k, p.features, [&](int i, int j, T sum) {
      shared.weights[i][j] =
          shared.seen[i][j] ? std::exp(score(sum, item, query + i, key + j) - of[i].log_total) : 0;
    });
    products(thread, shared.grad, shared.v, p.values, [&](int i, int j, T sum) {
      const T factor = kept(first_score, query + i, key + j);
      shared.slopes[i][j] = shared.seen[i][j] ? shared.weights[i][j] * (sum * factor - of[i].mean) : 0;
      shared.weights[i][j] *= factor;
    });
  }

  template <class Block>
  TGRAPH_HOST_DEVICE void backward(Block& block, Shared& shared, Index item, Index own) const {
    constexpr bool of_keys = Pass == AttentionPass::of_keys;
    typename Block::template Local<TileSums<T, Width>> first, of_values;
    block.each([&](int thread) {
      of_keys ? read_keys(thread, shared, item, own) : read_queries(thread, shared, item, own);
      first(thread).clear();
      of_values(thread).clear();
    });
    for (Index other = 0; other < (of_keys ? p.queries.size : p.keys); other += size) {
      const Index query = of_keys ? other : own, key = of_keys ? own : other;
      if (!sees_any(block, shared, item, query, key)) continue;
      block.each([&](int thread) {
        of_keys ? read_queries(thread, shared, item, query) : read_keys(thread, shared, item, key);
      });
      block.each([&](int thread) { differentiate(thread, shared, item, query, key); });
      block.each([&](int thread) {
        if constexpr (of_keys) {
          first(thread).add(
              thread, size, [&](int j, int i) { return shared.slopes[i][j]; },
              [&](int i, int f) { return shared.q[i][f]; });
          of_values(thread).add(
              thread, size, [&](int j, int i) { return shared.weights[i][j]; },
              [&](int i, int f) { return shared.grad[i][f]; });
        } else {
          first(thread).add(
              thread, size, [&](int i, int j) { return shared.slopes[i][j]; },
              [&](int j, int f) { return shared.k[j][f]; });
        }
      });
    }
    block.each([&](int thread) {
      const Index rows = of_keys ? p.keys : p.queries.size;
      write_rows(thread, first(thread), p.results[of_keys ? 1 : 0], item, own, rows, p.features,
                 [&](int) { return scale(); });
      if (of_keys)
        write_rows(thread, of_values(thread), p.results[2], item, own, rows, p.values,
                   [](int) { return T{1}; });
    });
  }
};

}  // namespace tgraph::detail::cuda
