// Dimension traces and region checks, all at compile time, on attention written out.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/library.hpp"

using tg::f32, tg::Index, tg::Obstacle, tg::Value;

namespace {

struct Seq : tg::Dim<"seq"> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Embed : tg::Dim<"embed", 12> {};
struct Head : tg::Dim<"head", 3> {};
struct Feature : tg::Dim<"feature", 4> {};

constexpr auto attend(Value<f32, Seq, Embed> x, Value<f32, Embed> gain) {
  const auto scaled = tg::label<"scaled">(x * tg::label<"scale">(tg::exp(gain)));
  const auto heads = tg::label<"heads">(tg::split<Embed, Head, Feature>(scaled));
  const auto keys = tg::label<"keys">(tg::rename<Seq, Key>(heads));
  const auto scores = tg::label<"scores">(tg::contract<Feature>(heads, keys));
  const auto weights = tg::label<"weights">(tg::softmax<Key>(scores));
  const auto out = tg::label<"out">(tg::merge<Embed, Head, Feature>(tg::contract<Key>(weights, keys)));
  return std::tuple{out, tg::label<"total">(tg::sum(out)), tg::label<"top">(tg::max(out))};
}

using Graph = tg::Compiled<attend>;
using Flow = tg::Flow<Graph>;
constexpr int x = Flow::input(0);
constexpr int scale = Flow::node("scale");
constexpr int scaled = Flow::node("scaled");
constexpr int heads = Flow::node("heads");
constexpr int keys = Flow::node("keys");
constexpr int scores = Flow::node("scores");
constexpr int weights = Flow::node("weights");
constexpr int out = Flow::node("out");
constexpr int total = Flow::node("total");
static_assert(Flow::result() == out && Flow::result(1) == total);

template <class T>
constexpr bool holds(const std::vector<T>& list, T item) {
  return std::ranges::count(list, item) == 1;
}

// Sources.
static_assert(Flow::comes_from(Flow::dim<Seq>(out), Flow::dim<Seq>(x)));
static_assert(Flow::comes_from(Flow::dim<Key>(weights), Flow::dim<Seq>(x)));
static_assert(Flow::comes_from(Flow::dim<Head>(scores), Flow::dim<Embed>(Flow::input(1))));
static_assert(!Flow::comes_from(Flow::dim<Seq>(out), Flow::dim<Key>(keys)));
static_assert(!Flow::comes_from(Flow::dim<Seq>(x), Flow::dim<Seq>(out)));
static_assert(Flow::sources(Flow::dim<Seq>(x)).empty());
static_assert(Flow::sources(Flow::dim<Seq>(scaled)) ==
              std::vector{Flow::dim<Seq>(x), Flow::dim<Seq>(scaled - 1)});

// What computes on a dimension.
static_assert(!Flow::computed_between(Flow::dim<Seq>(scores), out));
static_assert(!Flow::computed_between(Flow::dim<Head>(heads), out));
static_assert(Flow::computed_between(Flow::dim<Key>(scores), weights));
static_assert(Flow::computed_between(Flow::dim<Seq>(x), out));
static_assert(!Flow::computed_between(Flow::dim<Seq>(x), scores));
static_assert(Flow::compute_trace(Flow::dim<Seq>(scores)).empty());
constexpr int first_on_keys = Flow::compute_trace(Flow::dim<Key>(weights))[0];
constexpr int second_on_keys = Flow::compute_trace(Flow::dim<Key>(weights))[1];
static_assert(Graph::node<first_on_keys>::op == "max" && Graph::node<second_on_keys>::op == "sum");

// Correspondence.
static_assert(Flow::corresponding(Flow::dim<Key>(weights), x) == std::vector{Flow::dim<Seq>(x)});
static_assert(Flow::corresponding(Flow::dim<Embed>(x), scores) == std::vector{Flow::dim<Head>(scores)});
static_assert(Flow::reaches_twice(Flow::dim<Seq>(x), scores));
static_assert(!Flow::reaches_twice(Flow::dim<Seq>(x), out));

// Over queries, from the keys on.
static_assert([] {
  const tg::ChunkRegion region = Flow::region<Seq>(keys, {out}, 4, {tg::size<Seq>(10)});
  return region.legal() && region.sliced == std::vector{Flow::dim<Seq>(heads)} &&
         region.whole == std::vector{keys} && region.hoisted.empty() && region.outputs == std::vector{out} &&
         region[scores].position == Flow::dim<Seq>(scores).position &&
         holds(region[scores].fixed, Flow::dim<Key>(scores).position) &&
         region[out].sizes == std::vector<Index>{4, 12} &&
         region[out].last_sizes == std::vector<Index>{2, 12};
}());

// Over heads, through both reshapes: two heads of four features, then one.
static_assert([] {
  const tg::ChunkRegion region = Flow::region<Embed>(x, {out}, 8, {tg::size<Seq>(10)});
  return region.legal() && region[heads].sizes == std::vector<Index>{10, 2, 4} &&
         region[heads].last_sizes == std::vector<Index>{10, 1, 4} &&
         region[out].last_sizes == std::vector<Index>{10, 4};
}());

// What does not depend on the chunk is hoisted.
static_assert([] {
  const tg::ChunkRegion region = Flow::region<Seq>(Flow::input(1), {scaled});
  return region.hoisted == std::vector{scale - 1, scale} && region.whole == std::vector{scale};
}());

// Two outputs, one of them an accumulator.
static_assert([] {
  const tg::ChunkRegion region = Flow::region<Seq>(keys, {out, total});
  return region.legal() && region[total - 1].accumulates && holds(region.outputs, out);
}());

// Refusals.
static_assert(Flow::region<Seq>(x, {out}).obstacle == Obstacle::users_disagree);
static_assert(Flow::region<Seq>(x, {out}).obstacle_at == heads);
static_assert(Flow::region<Key>(keys, {weights}).obstacle == Obstacle::users_disagree);
static_assert(Flow::region<Feature>(x, {out}).obstacle == Obstacle::needed_whole);
static_assert(Flow::region<Seq>(out, {Flow::node("top")}).obstacle == Obstacle::not_a_sum);
static_assert(Flow::region<Key>(x, {scaled}).obstacle == Obstacle::absent);

struct Layer : tg::Dim<"layer"> {};
struct Layers {
  BOOST_HANA_DEFINE_STRUCT(Layers, (tg::Stacked<Layer, Value<f32, Embed>>, biases));
};

// The second state takes on the first only in the next pass.
constexpr auto trailing(Layers w, Value<f32, Seq, Embed> first, Value<f32, Seq, Embed> second) {
  const auto step = [](Value<f32, Embed> bias, auto state) {
    return std::tuple{std::get<0>(state) + bias, std::get<0>(state)};
  };
  return std::get<1>(tg::repeat(w.biases, std::tuple{first, second}, step));
}

using Scan = tg::Flow<tg::Compiled<trailing>>;
static_assert(Scan::comes_from(Scan::dim<Seq>(Scan::result()), Scan::dim<Seq>(Scan::input(0))));
static_assert(Scan::region<Seq>(Scan::input(1), {Scan::result()}).sliced.size() == 2);

}  // namespace

TEST_CASE("flow queries work at run time, and name what they cannot find") {
  using Catch::Matchers::ContainsSubstring;
  CHECK(Flow::name(Flow::corresponding(Flow::dim<Key>(weights), x).at(0)) == "seq");
  CHECK_THAT(Graph::text(), ContainsSubstring(" scores : f32[seq, head, key]"));
  CHECK_THROWS_WITH(Flow::node("values"), ContainsSubstring("label 'values'"));
  CHECK_THROWS_WITH(Flow::dim<Key>(x), ContainsSubstring("no dimension key"));
  CHECK_THROWS_WITH(Flow::sources({Graph::size, 0}), ContainsSubstring("there is no node"));
  CHECK_THROWS_WITH(Flow::region<Seq>(keys, {out}, 4), ContainsSubstring("size of seq is not known"));
}
