// Causal attention for decoding: its kernel keeps the keys and values of earlier runs, and adds to them in
// place.
#pragma once

#include <tgraph/cpu/key_values.hpp>
#include <tgraph/custom/custom_op.hpp>
#include <tgraph/nn/attention.hpp>

namespace tgraph {
namespace detail {

template <class Batch, class Head, class Feature>
struct CachedAttentionKernel : OpKernel<f32> {
  using Cache = cpu::KeyValues<>;

  /// It goes by global indices, so it serves every chunk, and a rank fills only those of its shard.
  struct State {
    explicit State(StateSource& source)
        : heads(source.global_size<Head>()), features(source.global_size<Feature>()) {}
    Index heads, features;
    std::vector<Cache> caches;  // by row and head
  };

  /// A task takes the queries of some tokens together.
  struct Shape {
    explicit Shape(const KernelCall& call) {
      const auto q = call.input<f32>("q");
      group = q.rank() == 5 ? q.size(3) : 1;
      tokens = std::max<Index>(48 / std::max<Index>(group, 1), 1);
      width = Cache::width_of(call.range<Feature>().size);
      page = Cache::page_floats(call.range<Feature>().size, call.dtype());
      room = round_up(std::min(tokens, q.size(1)) * group, alignment / Index{sizeof(f32)});
    }
    [[nodiscard]] Index worker_bytes() const {
      return page * Index{sizeof(f32)} +
             room * ((2 * width + Cache::work_floats) * Index{sizeof(f32)} + Index{sizeof(Cache::Sight)});
    }
    Index group, tokens, width, page, room;
  };

  static Index scratch_bytes(const KernelCall& call) { return call.workers() * Shape(call).worker_bytes(); }

  static void run(const KernelCall& call, State& state) {
    const auto q = call.input<f32>("q"), k = call.input<f32>("k"), v = call.input<f32>("v");
    const auto positions = call.input<i64>("positions");
    const auto out = call.output<f32>();
    const Range rows = call.range<Batch>(), heads = call.range<Head>();
    const Index length = q.size(1), items = rows.size * heads.size;
    const double window = call.attribute("window");
    if (!(window >= 0))
      fail("tgraph::cached_attention: the window is ", window, "; it must not be negative.");
    const Index reach =
        window < 1 ? max_elements : static_cast<Index>(std::min(window, double{max_elements})) - 1;
    while (std::ssize(state.caches) < (rows.offset + rows.size) * state.heads)
      state.caches.emplace_back(state.features, call.dtype());
    const auto cache_of = [&](Index row, Index head) -> Cache& {
      return state.caches[static_cast<std::size_t>((rows.offset + row) * state.heads + heads.offset + head)];
    };
    for (Index item = 0; item < items; ++item)
      check(positions, item / heads.size, cache_of(item / heads.size, item % heads.size).size());

    const Shape shape(call);
    const Index parts = ceil_div(length, shape.tokens);
    const auto store = [&](Index item, int /*worker*/) {
      const auto [row, head] = std::div(item, heads.size);
      for (Index t = 0; t < length; ++t) {
        if (positions(row, t) >= 0)
          cache_of(row, head).put(positions(row, t), &k(row, t, head, 0), k.stride(3), &v(row, t, head, 0),
                                  v.stride(3));
      }
    };
    if (parts > 1) call.parallel_for(items, store);

    const auto feature_of = [&](const auto& tensor, Index row, Index t, Index head, Index g) {
      return &tensor(row, t, head) + (tensor.rank() == 5 ? g * tensor.stride(3) : 0);
    };
    const Index q_step = q.stride(q.rank() - 1), out_step = out.stride(q.rank() - 1);
    call.parallel_for(items * parts, [&](Index task, int worker) {
      if (parts == 1) store(task, worker);
      // The last queries take longest, so they go first.
      const auto [row, head] = std::div(task % items, heads.size);
      const Index first = (parts - 1 - task / items) * shape.tokens,
                  end = std::min(first + shape.tokens, length);
      f32* const queries = reinterpret_cast<f32*>(call.scratch().data() + worker * shape.worker_bytes());
      f32 *const sums = queries + shape.room * shape.width, *const work = sums + shape.room * shape.width;
      auto* const sights =
          reinterpret_cast<Cache::Sight*>(work + shape.page + shape.room * Cache::work_floats);
      Index count = 0;
      for (Index t = first; t < end; ++t) {
        for (Index g = 0; g < shape.group && positions(row, t) >= 0; ++g, ++count) {
          copy(feature_of(q, row, t, head, g), q_step, queries + count * state.features, 1, state.features);
          sights[count] = {std::max<Index>(positions(row, t) - reach, 0), positions(row, t)};
        }
      }
      if (count > 0) cache_of(row, head).attend(queries, {sights, sights + count}, sums, work);
      const f32 *sum = sums, zero = 0;
      for (Index t = first; t < end; ++t) {
        const bool is_token = positions(row, t) >= 0;
        for (Index g = 0; g < shape.group; ++g, sum += is_token ? shape.width : 0) {
          copy(is_token ? sum : &zero, is_token ? 1 : 0, feature_of(out, row, t, head, g), out_step,
               state.features);
        }
      }
    });
  }

  static void copy(const f32* from, Index from_step, f32* to, Index to_step, Index count) {
    if (from_step == 1 && to_step == 1) return void(std::copy_n(from, count, to));
    for (Index f = 0; f < count; ++f) to[f * to_step] = from[f * from_step];
  }

  static void check(const StridedView<const i64>& positions, Index row, Index held) {
    for (Index t = 0, last = none; t < positions.size(1); ++t) {
      const Index position = positions(row, t);
      if (position < 0) continue;
      if (last == none ? position > held : position != last + 1)
        fail("tgraph::cached_attention: row ", positions.range(0).offset + row, " has the position ",
             position, " where ", last == none ? "one up to " : "", last == none ? held : last + 1,
             " has to come.");
      last = position;
    }
  }
};

template <class Batch, class Seq, class Head, class Feature, class... Group>
struct CachedAttention : CustomOp {
  static constexpr std::string_view name = "cached_attention";
  using inputs = std::tuple<In<"q", Batch, Seq, Head, Group..., Feature>, In<"k", Batch, Seq, Head, Feature>,
                            In<"v", Batch, Seq, Head, Feature>, In<"positions", Batch, Seq>>;
  using output = Out<Batch, Seq, Head, Group..., Feature>;
  using whole = std::tuple<Seq, Group..., Feature>;
  static constexpr OpAttributes attributes = {{"window", 0}};
  static constexpr auto kernels = boost::hana::tuple_t<CachedAttentionKernel<Batch, Head, Feature>>;
};

template <class Batch, class Seq, class Head, class Feature, class... Group>
auto cached_attention_for(Dims<Group...> /*groups*/) -> CachedAttention<Batch, Seq, Head, Feature, Group...>;

}  // namespace detail

/// Attention of new tokens to themselves and to those of the program's earlier runs. `q` has the dimensions
/// of `k` and `v`, and perhaps one more, for the queries that share a key. Each row's `positions` count up by
/// one. They begin at the end of what the row has cached, or earlier, which drops the rest. A negative
/// position is padding, which gives 0. With a `window`, a token sees only that many, itself included.
template <Dimension Feature, AnyValue Q, class Batch, class Seq, class Head>
constexpr Q cached_attention(Q q, Value<f32, Batch, Seq, Head, Feature> k,
                             std::type_identity_t<Value<f32, Batch, Seq, Head, Feature>> v,
                             std::type_identity_t<Value<i64, Batch, Seq>> positions,
                             detail::OptionalScalar window = 0,
                             detail::Where where = detail::Where::current()) {
  using namespace detail;
  using Groups = Without<typename Q::dims, Dims<Batch, Seq, Head, Feature>>;
  using Cached = decltype(cached_attention_for<Batch, Seq, Head, Feature>(Groups{}));
  static_assert(std::tuple_size_v<typename Cached::whole> <= 3,
                "tgraph::cached_attention: q may have only one dimension that k lacks.");
  return call<Cached>(std::tuple{q, k, v, positions}, {{"window", window.value}}, where);
}

}  // namespace tgraph
