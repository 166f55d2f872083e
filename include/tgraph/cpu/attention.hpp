// Attention for a block of queries at a time, with a query in each lane. Scores are held transposed, so the
// softmax needs no sum across lanes, and the weights are at once the right operand of the next product. Keys
// that no query of the block sees are skipped.
#pragma once

#include <cmath>
#include <limits>
#include <numeric>
#include <tgraph/core/attention.hpp>
#include <tgraph/core/executor.hpp>
#include <tgraph/cpu/attention_mask.hpp>
#include <tgraph/cpu/convert.hpp>
#include <tgraph/cpu/small_product.hpp>
#include <tgraph/cpu/vector_math.hpp>

namespace tgraph::detail::cpu {

/// With `Pairs`, the operands of its products are rounded to bf16.
template <class T, class Arch, bool Pairs = false>
class AttentionWorker {
  using Vector = xsimd::batch<T, Arch>;
  using Product = SmallProduct<T, Arch, Pairs>;
  using Left = typename Product::Left;
  static constexpr Index lanes = Vector::size;

 public:
  static constexpr Index block = 2 * Product::width;
  static constexpr Index task_queries = 8 * block;  // in the forward pass

  static Index scratch_bytes(const AttentionProblem& problem, bool is_forward) {
    return round_up(AttentionWorker(problem, is_forward, nullptr).used_ * Index{sizeof(T)}, alignment);
  }

  AttentionWorker(const AttentionProblem& problem, bool is_forward, std::byte* scratch)
      : p_(problem),
        features_(round_up(problem.features, Product::width)),
        values_(round_up(problem.values, Product::width)),
        scale_(1 / std::sqrt(static_cast<T>(problem.features))) {
    const auto take = [&](Index count, bool needed = true) {
      const Index at = std::exchange(used_, used_ + (needed ? count : 0));
      return scratch == nullptr ? nullptr : reinterpret_cast<T*>(scratch) + at;
    };
    const Index keys = Pairs ? round_up(p_.keys, 2) : p_.keys;
    k_copy_ = take(keys * features_);
    v_copy_ = take(keys * values_);
    weights_ = take(p_.keys * block);
    spare_ = take((keys / 2 + 1) * block, Pairs && !is_forward);
    lanes_ = take(std::max(features_, values_) * block);
    dk_ = take(p_.keys * features_, !is_forward);
    dv_ = take(p_.keys * values_, !is_forward);
    slopes_ = take(p_.keys * block, !is_forward);
    rows_ = take(std::max(features_, values_) * block, !is_forward);
  }

  void forward(Index item, Index first_query, Index end_query) {
    start(item);
    for (first_ = first_query; first_ < end_query; first_ += block) {
      weigh();
      if (p_.rate > 0) drop(weights_);
      sum_over_keys(v_, weights_, weights_, p_.values);
      for (Index i = 0; i < p_.values * block; i += lanes)
        (Vector::load_aligned(lanes_ + i) * Vector::load_unaligned(inverse_ + i % block))
            .store_aligned(lanes_ + i);
      store_lanes(p_.results[0], p_.values);
    }
  }

  void backward(Index item) {
    start(item);
    const auto& [dq, dk, dv] = p_.results;
    std::fill(dk_, dv_ + p_.keys * values_, T{0});
    for (first_ = 0; first_ < p_.queries.size; first_ += block) {
      weigh();
      load_lanes(p_.grad, p_.values);
      score(v_, slopes_, p_.values);
      if (p_.rate > 0) drop(slopes_);
      through_softmax();
      if (p_.of_bias.data != nullptr) add_to_bias();
      if (dq.data != nullptr) {
        sum_over_keys(k_, slopes_, spare_, p_.features);
        store_lanes(dq, p_.features);
      }
      if (dk.data != nullptr) {
        load_rows(rows_, features_, p_.q, first_, count(), p_.features);
        add_over_queries(slopes_, dk_, features_);
      }
      if (dv.data == nullptr) continue;
      if (p_.rate > 0) drop(weights_);
      load_rows(rows_, values_, p_.grad, first_, count(), p_.values);
      add_over_queries(weights_, dv_, values_);
    }
    if (dk.data != nullptr)
      Mover::tile(at(dk, 0), {dk.row, dk.column}, dk_, {features_, 1}, p_.keys, p_.features);
    if (dv.data != nullptr)
      Mover::tile(at(dv, 0), {dv.row, dv.column}, dv_, {values_, 1}, p_.keys, p_.values);
  }

 private:
  using Mover = strided::Mover<T, Arch, false>;

  [[nodiscard]] Index count() const { return std::min(block, p_.queries.size - first_); }

  [[nodiscard]] Index start_of(const AttentionTensor& tensor) const {
    return std::inner_product(place_, place_ + p_.batch_rank, tensor.batch, Index{0});
  }

  [[nodiscard]] std::byte* at(const AttentionTensor& tensor, Index row) const {
    return static_cast<std::byte*>(tensor.data) +
           (start_of(tensor) + row * tensor.row) * size_of(tensor.stored);
  }

  static strided::MoveTile reader(const AttentionTensor& tensor) {
    return is_narrow(tensor.stored) ? strided::converter<Arch>(DType::f32, tensor.stored) : Mover::tile;
  }

  /// With zeros up to the pitch.
  void load_rows(T* to, Index pitch, const AttentionTensor& tensor, Index first, Index rows,
                 Index columns) const {
    if (columns < pitch) std::fill_n(to, rows * pitch, T{0});
    reader(tensor)(to, {pitch, 1}, at(tensor, first), {tensor.row, tensor.column}, rows, columns);
  }

  /// The block's rows of a tensor, transposed.
  void load_lanes(const AttentionTensor& tensor, Index columns) const {
    if (count() < block) std::fill_n(lanes_, columns * block, T{0});
    reader(tensor)(lanes_, {block, 1}, at(tensor, first_), {tensor.column, tensor.row}, columns, count());
  }

  void store_lanes(const AttentionTensor& tensor, Index columns) const {
    Mover::tile(at(tensor, first_), {tensor.row, tensor.column}, lanes_, {1, block}, count(), columns);
  }

  void start(Index item) {
    if (std::exchange(item_, item) == item) return;
    for (int f = p_.batch_rank - 1; f >= 0; item /= p_.batch[f--].size) place_[f] = item % p_.batch[f].size;
    k_ = by_key(p_.k, p_.features, k_copy_, features_);
    v_ = by_key(p_.v, p_.values, v_copy_, values_);
  }

  /// A dense copy pays only if many blocks of queries read it. There are two of pairs: along the columns, and
  /// after that along the keys.
  Left by_key(const AttentionTensor& tensor, Index columns, T* copy, Index pitch) const {
    if constexpr (Pairs) {
      for (Index first = 0; first < p_.keys; first += block) {
        const Index rows = std::min(block, p_.keys - first);
        load_rows(lanes_, pitch, tensor, first, rows, columns);
        round_run<Arch>(copy + first * pitch / 2, lanes_, rows * pitch);
        pair_rows<Arch>(copy + (ceil_div(p_.keys, 2) + first / 2) * pitch, lanes_, rows, pitch);
      }
      return {copy, pitch / 2, 1};
    }
    if (!is_narrow(tensor.stored) && p_.queries.size <= 2 * block)
      return {reinterpret_cast<const T*>(at(tensor, 0)), tensor.row, tensor.column};
    reader(tensor)(copy, {pitch, 1}, at(tensor, 0), {tensor.row, tensor.column}, p_.keys, columns);
    return {copy, pitch, 1};
  }

  // The three products, over the keys that the block sees. With pairs, each spoils the buffers that it reads.

  /// `to[key, query]` from `lanes_`.
  void score(Left keys, T* to, Index columns) const {
    if constexpr (Pairs) pair_rows<Arch>(lanes_, lanes_, columns, block);
    Product::multiply({keys.data + low_ * keys.row, keys.row, keys.depth}, lanes_, to, high_ - low_, block,
                      Pairs ? ceil_div(columns, 2) : columns, false);
  }

  /// `lanes_` from `scores[key, query]`, whose pairs go to `room`.
  void sum_over_keys(Left keys, const T* scores, [[maybe_unused]] T* room, Index columns) const {
    if constexpr (Pairs) {
      const Index pitch = 2 * keys.row, lead = high_ > low_ ? low_ % 2 : 0;
      pair_rows<Arch>(room, scores, high_ - low_, block, lead);
      Product::multiply({keys.data + (ceil_div(p_.keys, 2) + low_ / 2) * pitch, 1, pitch}, room, lanes_,
                        columns, block, ceil_div(high_ - low_ + lead, 2), false);
    } else {
      Product::multiply({keys.data + low_ * keys.row, keys.depth, keys.row}, scores, lanes_, columns, block,
                        high_ - low_, false);
    }
  }

  /// Adds to `sums[key, column]`, from `scores[key, query]` and `rows_`.
  void add_over_queries(T* scores, T* sums, Index pitch) const {
    constexpr Index each = Pairs ? 2 : 1;
    if constexpr (Pairs) {
      round_run<Arch>(scores, scores, (high_ - low_) * block);
      pair_rows<Arch>(rows_, rows_, count(), pitch);
    }
    Product::multiply({scores, block / each, 1}, rows_, sums + low_ * pitch, high_ - low_, pitch,
                      ceil_div(count(), each), true);
  }

  /// Leaves the exponentials of the block's scores in `weights_`, and one over their sums in `inverse_`, or 0
  /// for a query that sees no key.
  [[gnu::flatten]] void weigh() {
    constexpr Index vectors = block / lanes;
    window_.find(reinterpret_cast<const char*>(at(p_.mask, first_)), p_.mask, count(), p_.keys);
    low_ = window_.low();
    high_ = window_.high();
    load_lanes(p_.q, p_.features);
    for (Index i = 0; i < p_.features * block; i += lanes)
      (Vector::load_aligned(lanes_ + i) * scale_).store_aligned(lanes_ + i);
    score(k_, weights_, p_.features);
    if (p_.bias.data != nullptr) {
      const strided::MoveTile add = is_narrow(p_.bias.stored)
                                        ? strided::converter<Arch, true>(DType::f32, p_.bias.stored)
                                        : strided::Mover<T, Arch, true>::tile;
      add(weights_, {block, 1}, at(p_.bias, first_) + low_ * p_.bias.column * size_of(p_.bias.stored),
          {p_.bias.column, p_.bias.row}, high_ - low_, count());
    }
    window_.hide(weights_);
    T* const end = weights_ + (high_ - low_) * block;
    Vector top[vectors], total[vectors];
    // Finite, so that the hidden scores of a query that sees no key give 0 too.
    std::fill_n(top, vectors, Vector(std::numeric_limits<T>::lowest()));
    std::fill_n(total, vectors, Vector(T{0}));
    for (const T* row = weights_; row != end; row += block) {
#pragma GCC unroll 4
      for (Index j = 0; j < vectors; ++j) top[j] = xsimd::max(top[j], Vector::load_aligned(row + j * lanes));
    }
    for (T* row = weights_; row != end; row += block) {
#pragma GCC unroll 4
      for (Index j = 0; j < vectors; ++j) {
        const Vector power = VectorMath<Vector>::exp_or_zero(Vector::load_aligned(row + j * lanes) - top[j]);
        power.store_aligned(row + j * lanes);
        total[j] += power;
      }
    }
    for (Index j = 0; j < vectors; ++j)
      xsimd::select(total[j] == T{0}, total[j], T{1} / total[j]).store_unaligned(inverse_ + j * lanes);
  }

  void add_to_bias() const {
    const T unscale = 1 / scale_;
    for (Index i = 0; i < count(); ++i) {
      T* const row = reinterpret_cast<T*>(at(p_.of_bias, first_ + i));
      for (Index key = low_; key < high_; ++key)
        row[key * p_.of_bias.column] += slopes_[(key - low_) * block + i] * unscale;
    }
  }

  void drop(T* scores) const {
    const Index first = p_.first_score(item_) + first_ * p_.keys;
    for (Index key = low_; key < high_; ++key, scores += block) {
      for (Index i = 0; i < block; ++i) scores[i] *= p_.kept<T>(first + i * p_.keys + key);
    }
  }

  /// Normalizes the weights, and turns their gradient into that of the scores before their scaling.
  void through_softmax() const {
    constexpr Index vectors = block / lanes;
    const Index end = (high_ - low_) * block;
    Vector inverse[vectors], mean[vectors];
    for (Index j = 0; j < vectors; ++j) {
      inverse[j] = Vector::load_unaligned(inverse_ + j * lanes);
      mean[j] = Vector(T{0});
    }
    for (Index row = 0; row < end; row += block) {
#pragma GCC unroll 4
      for (Index j = 0; j < vectors; ++j)
        mean[j] = xsimd::fma(Vector::load_aligned(weights_ + row + j * lanes),
                             Vector::load_aligned(slopes_ + row + j * lanes), mean[j]);
    }
    for (Index row = 0; row < end; row += block) {
#pragma GCC unroll 4
      for (Index j = 0; j < vectors; ++j) {
        const Index i = row + j * lanes;
        const Vector weight = Vector::load_aligned(weights_ + i) * inverse[j];
        weight.store_aligned(weights_ + i);
        (weight * scale_ * (Vector::load_aligned(slopes_ + i) - mean[j] * inverse[j]))
            .store_aligned(slopes_ + i);
      }
    }
  }

  const AttentionProblem& p_;
  Index features_, values_;  // in whole tiles
  T scale_;
  Index used_ = 0;
  Left k_{}, v_{};                   // of the item
  T *k_copy_, *v_copy_, *dk_, *dv_;  // dense
  T *weights_, *slopes_;             // [key - low, query]
  T* spare_;
  T *lanes_, *rows_;            // [column, query] and [query, column]
  Index place_[max_rank] = {};  // of the item, along each batch dimension
  Index item_ = -1, first_ = 0, low_ = 0, high_ = 0;
  MaskWindow<T, Arch, block> window_;
  T inverse_[block];
};

/// The items that add to one part of a bias's gradient are one task, which takes them in their order.
class ItemGroups {
 public:
  explicit ItemGroups(const AttentionProblem& problem) : p_(problem) {
    for (int f = 0; f < p_.batch_rank; ++f) (is_summed(f) ? size : count) *= p_.batch[f].size;
  }

  [[nodiscard]] Index item(Index group, Index member) const {
    Index number = 0, stride = 1;
    for (int f = p_.batch_rank - 1; f >= 0; stride *= p_.batch[f--].size) {
      Index& rest = is_summed(f) ? member : group;
      number += rest % p_.batch[f].size * stride;
      rest /= p_.batch[f].size;
    }
    return number;
  }

  Index count = 1, size = 1;

 private:
  [[nodiscard]] bool is_summed(int f) const { return p_.of_bias.data != nullptr && p_.of_bias.batch[f] == 0; }

  const AttentionProblem& p_;
};

/// The forward pass also divides the queries of an item.
inline Index attention_parts(const AttentionProblem& problem, bool is_forward, Index queries) {
  return is_forward ? ceil_div(problem.queries.size, queries) : 1;
}

template <class T, class Arch = xsimd::default_arch, bool Pairs = has_pairs<T, Arch>>
Index attention_scratch(const AttentionProblem& problem, bool is_forward, int workers) {
  if (Pairs && problem.precision != DType::bf16)
    return attention_scratch<T, Arch, false>(problem, is_forward, workers);
  using Worker = AttentionWorker<T, Arch, Pairs>;
  return Worker::scratch_bytes(problem, is_forward) *
         std::min<Index>(workers, problem.items * attention_parts(problem, is_forward, Worker::task_queries));
}

/// Overwrites its results, but adds to the bias's gradient. No bit of them depends on the number of workers.
template <class T, class Arch = xsimd::default_arch, bool Pairs = has_pairs<T, Arch>>
void attention(const AttentionProblem& problem, bool is_forward, Executor& executor, std::byte* scratch) {
  if (Pairs && problem.precision != DType::bf16)
    return attention<T, Arch, false>(problem, is_forward, executor, scratch);
  using Worker = AttentionWorker<T, Arch, Pairs>;
  constexpr Index least_work = 1 << 17;
  const Index parts = attention_parts(problem, is_forward, Worker::task_queries);
  const ItemGroups groups(problem);
  const Index tasks = problem.items == 0 ? 0 : groups.count * parts;
  const Index work =
      problem.items * problem.queries.size * problem.keys * (problem.features + problem.values);
  const Index workers = std::min<Index>(executor.workers(), 1 + work / least_work);
  const Index share = Worker::scratch_bytes(problem, is_forward);
  const auto make = [&](Index number) { return Worker(problem, is_forward, scratch + number * share); };
  executor.for_each_with(workers, make, tasks, [&](Worker& worker, Index task) {
    for (Index member = 0; !is_forward && member < groups.size; ++member)
      worker.backward(groups.item(task, member));
    if (!is_forward) return;
    // Under a causal mask the last queries take longest, so they go first.
    const Index first = (parts - 1 - task % parts) * Worker::task_queries;
    worker.forward(task / parts, first, std::min(first + Worker::task_queries, problem.queries.size));
  });
}

}  // namespace tgraph::detail::cpu
