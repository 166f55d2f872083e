// Causal attention for decoding, as a custom op whose kernel keeps the keys and values of earlier calls.
#pragma once

#include <numeric>
#include <tgraph/cpu/simd.hpp>
#include <tgraph/custom/custom_op.hpp>

namespace gpt {

namespace tg = tgraph;

template <class Batch, class Seq, class Head, class Feature>
struct CachedAttentionKernel : tg::OpKernel<float> {
  using Index = tg::Index;
  using Vector = xsimd::batch<float>;
  static constexpr Index lanes = Vector::size;

  /// A shard or a chunk of the heads has a cache of its own.
  struct State {
    explicit State(tg::StateSource& source)
        : capacity(static_cast<Index>(source.attribute("capacity"))),
          width(tg::detail::round_up(source.range<Feature>().size, lanes)),
          keys(static_cast<std::size_t>(source.range<Batch>().size * source.range<Head>().size * capacity *
                                        width)),
          values(keys) {}

    Index capacity, width;
    Index filled = 0;
    std::vector<float> keys, values;  // [batch, head, capacity, width], with zeros past the features
  };

  /// A worker's scores, query and sum.
  static Index floats_for_worker(const tg::KernelCall& call) {
    return tg::detail::round_up(static_cast<Index>(call.attribute("capacity")), 16) +
           2 * tg::detail::round_up(call.range<Feature>().size, 16);
  }
  static Index scratch_bytes(const tg::KernelCall& call) {
    return call.workers() * floats_for_worker(call) * Index{sizeof(float)};
  }

  static void run(const tg::KernelCall& call, State& cache) {
    const auto qkv = call.input<float>("qkv");
    const auto out = call.output<float>();
    const Index start = call.input<tg::i64>("start")();
    const Index length = qkv.size(1), heads = qkv.size(3), features = qkv.size(4);
    if (start < 0 || start > cache.filled || length > cache.capacity - start) {
      tg::detail::fail("cannot add ", length, " tokens at position ", start, " to a cache that holds ",
                       cache.filled, " of ", cache.capacity, ".");
    }
    cache.filled = start + length;
    const Index room = floats_for_worker(call);
    const float scale = 1 / std::sqrt(static_cast<float>(features));
    call.parallel_for(qkv.size(0) * heads, [&](Index task, int worker) {
      const auto [b, h] = std::div(task, heads);
      float* const keys = cache.keys.data() + task * cache.capacity * cache.width;
      float* const values = cache.values.data() + task * cache.capacity * cache.width;
      float* const query = reinterpret_cast<float*>(call.scratch().data()) + worker * room;
      float* const sum = query + cache.width;
      for (Index s = 0; s < length; ++s) {
        std::fill_n(query, 2 * cache.width, 0.0F);
        for (Index f = 0; f < features; ++f) {
          query[f] = scale * qkv(b, s, 0, h, f);
          keys[(start + s) * cache.width + f] = qkv(b, s, 1, h, f);
          values[(start + s) * cache.width + f] = qkv(b, s, 2, h, f);
        }
        const float total = attend(query, keys, values, start + s + 1, cache.width, sum, sum + cache.width);
        for (Index f = 0; f < features; ++f) out(b, s, h, f) = sum[f] / total;
      }
    });
  }

  /// Adds the values, weighted by the exponentials of their scores, to `sum`. Returns the total weight.
  static float attend(const float* query, const float* keys, const float* values, Index count, Index width,
                      float* sum, float* scores) {
    for (Index t = 0; t < count; ++t) {
      Vector dot(0.0F);
      for (Index f = 0; f < width; f += lanes)
        dot =
            xsimd::fma(Vector::load_unaligned(query + f), Vector::load_unaligned(keys + t * width + f), dot);
      scores[t] = xsimd::reduce_add(dot);
    }
    const float top = *std::max_element(scores, scores + count);
    std::fill(scores + count, scores + tg::detail::round_up(count, lanes), top);
    for (Index t = 0; t < count; t += lanes)
      xsimd::exp(Vector::load_unaligned(scores + t) - top).store_unaligned(scores + t);
    for (Index t = 0; t < count; ++t) {
      for (Index f = 0; f < width; f += lanes) {
        xsimd::fma(Vector(scores[t]), Vector::load_unaligned(values + t * width + f),
                   Vector::load_unaligned(sum + f))
            .store_unaligned(sum + f);
      }
    }
    return std::accumulate(scores, scores + count, 0.0F);
  }
};

/// `qkv` has the tokens from position `start` on. They replace what the cache held there, and attend to all
/// that is before them. It has room for `capacity` positions.
template <class Batch, class Seq, class Qkv, class Head, class Feature>
struct CachedAttention : tg::CustomOp {
  static constexpr std::string_view name = "cached_attention";
  using inputs = std::tuple<tg::In<"qkv", Batch, Seq, Qkv, Head, Feature>, tg::In<"start">>;
  using output = tg::Out<Batch, Seq, Head, Feature>;
  using whole = std::tuple<Seq, Qkv, Feature>;
  static constexpr tg::OpAttributes attributes = {{"capacity", 1024}};
  static constexpr auto kernels = boost::hana::tuple_t<CachedAttentionKernel<Batch, Seq, Head, Feature>>;
};

}  // namespace gpt
