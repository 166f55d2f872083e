// Causal attention for decoding: its kernel keeps the keys and values of earlier runs, and adds to them in
// place.
#pragma once

#include <tgraph/cpu/key_values.hpp>
#include <tgraph/custom/custom_op.hpp>
#include <tgraph/device/key_values.hpp>
#include <tgraph/nn/attention.hpp>
#include <tgraph/nn/on_device.hpp>

namespace tgraph {
namespace detail {

/// How many tokens before itself each one sees.
inline Index reach_of_window(const KernelCall& call) {
  const double window = call.attribute("window");
  if (!(window >= 0)) fail("tgraph::cached_attention: the window is ", window, "; it must not be negative.");
  return window < 1 ? max_elements : static_cast<Index>(std::min(window, double{max_elements})) - 1;
}

/// How many tokens a row that has `held` will have after these positions. Throws unless they follow on.
Index checked_end(Index row, Index length, Index held, const auto& position_at) {
  Index last = none;
  for (Index t = 0; t < length; ++t) {
    const Index position = position_at(t);
    if (position < 0) continue;
    if (last == none ? position > held : position != last + 1)
      fail("tgraph::cached_attention: row ", row, " has the position ", position, " where ",
           last == none ? "one up to " : "", last == none ? held : last + 1, " has to come.");
    last = position;
  }
  return last == none ? held : last + 1;
}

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
    const Index reach = reach_of_window(call);
    while (std::ssize(state.caches) < (rows.offset + rows.size) * state.heads)
      state.caches.emplace_back(state.features, call.dtype());
    const auto cache_of = [&](Index row, Index head) -> Cache& {
      return state.caches[static_cast<std::size_t>((rows.offset + row) * state.heads + heads.offset + head)];
    };
    for (Index item = 0; item < items; ++item) {
      const Index row = item / heads.size;
      checked_end(rows.offset + row, length, cache_of(row, item % heads.size).size(),
                  [&](Index t) { return positions(row, t); });
    }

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
};

/// It waits for the positions, so that the host can check them and make room in the cache.
template <class Batch, class Head, class Feature>
struct CachedAttentionOnDevice : DeviceKernel<f32> {
  using Cache = DeviceKeyValues;

  struct State {
    explicit State(StateSource& source)
        : heads(source.global_size<Head>()), features(source.global_size<Feature>()) {}
    Index heads, features;
    std::vector<Index> ends;  // by row and head, which are global
    std::optional<Cache> cache;
  };

  /// It needs none, but this is what bind asks.
  static Index scratch_bytes(const KernelCall& call) {
    check_head(call.range<Feature>().size, DType::f32);
    return 0;
  }

  static void run(const KernelCall& call, State& state) {
    Queue& queue = queue_of(call);
    const auto positions = call.input<i64>("positions");
    const Range rows = call.range<Batch>(), heads = call.range<Head>();
    const Index length = positions.size(1), reach = reach_of_window(call);
    if (rows.size * heads.size * length == 0) return;
    const std::vector<i64> given = downloaded(queue, tensors_of(call).inputs[3].view);
    state.ends.resize(
        std::max(state.ends.size(), static_cast<std::size_t>((rows.offset + rows.size) * state.heads)));
    const auto held = [&](Index row, Index head) -> Index& {
      return state.ends[static_cast<std::size_t>((rows.offset + row) * state.heads + heads.offset + head)];
    };
    std::vector<Index> ends;
    for (Index item = 0; item < rows.size * heads.size; ++item) {
      const Index row = item / heads.size;
      ends.push_back(checked_end(rows.offset + row, length, held(row, item % heads.size),
                                 [&](Index t) { return given[static_cast<std::size_t>(row * length + t)]; }));
    }
    const Index longest = std::ranges::max(ends);
    Cache& cache = state.cache ? *state.cache : state.cache.emplace(state.features, call.dtype());
    cache.reserve(queue, rows, heads, longest);

    // A key that is not seen still gets a weight of 0, so what a row drops must not stay to be a NaN.
    for (Index item = 0; const Index end : ends) {
      const auto [row, head] = std::div(item++, heads.size);
      const Index dropped = std::exchange(held(row, head), end) - end;
      if (dropped > 0) {
        queue.fill(cache.at(Cache::values, {1, rows.offset + row}, {1, heads.offset + head}, {dropped, end}),
                   DType::f32, 0);
      }
    }
    for (const Cache::Part part : {Cache::keys, Cache::values}) {
      const auto x = call.input<f32>(part == Cache::keys ? "k" : "v");
      Nest put = cache.at(part, rows, heads, {length});
      put.in[0] = x.data(), put.in[1] = positions.data();
      for (int f = 0; const int p : {0, 2, 1, 3}) put.loops[f++].in[0] = x.stride(p);
      put.loops[0].in[1] = positions.stride(0), put.loops[2].in[1] = positions.stride(1);
      const Index pitch = std::exchange(put.loops[2].out, 0);
      queue.put_rows(put, pitch);
    }
    queue.attend_back(attention_nest(call, cache.at(Cache::keys, rows, heads, {longest}),
                                     cache.at(Cache::values, rows, heads, {longest})),
                      reach);
  }

  /// Its operands are q, the cached keys and values, and the positions.
  static Nest attention_nest(const KernelCall& call, const Nest& keys, const Nest& values) {
    const auto q = call.input<f32>("q");
    const auto positions = call.input<i64>("positions");
    const auto out = call.output<f32>();
    const Index row = keys.loops[0].out, head = keys.loops[1].out, key = keys.loops[2].out;
    const int feature = q.rank() - 1;
    const DType stored = keys.stored[max_operands];
    return {.loops = {{q.range(0), {q.stride(0), row, row, positions.stride(0)}, out.stride(0)},
                      {q.range(2), {q.stride(2), head, head}, out.stride(2)},
                      feature == 4 ? Loop{q.range(3), {q.stride(3)}, out.stride(3)} : Loop{},
                      {q.range(1), {q.stride(1), 0, 0, positions.stride(1)}, out.stride(1)},
                      {keys.loops[2].range, {0, key, key}},
                      {q.range(feature), {q.stride(feature), 1}},
                      {q.range(feature), {0, 0, 1}, out.stride(feature)}},
            .in = {q.data(), keys.out, values.out, positions.data()},
            .out = out.data(),
            .stored = {DType::f32, stored, stored}};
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
  static constexpr auto kernels = boost::hana::tuple_t<CachedAttentionKernel<Batch, Head, Feature>,
                                                       CachedAttentionOnDevice<Batch, Head, Feature>>;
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
