// The attention op and its gradients against the compositions that they equal.
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "support/random_graph.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using namespace tg::detail;
using tg::DType;

struct Head : tg::Dim<"head"> {};
struct Keys : tg::Dim<"keys"> {};

/// Inputs are parameters, so that dropout is on and the gradients show in the weights.
Graph attention_loss(int mask_kind, double rate, DType dtype) {
  Context context;
  Graph& graph = context.graph;
  const auto parameter = [&](std::string_view name, const Shape& shape) {
    return context.emit<Parameter>(dtype, shape, {}, Numbered{graph.parameters.add({dtype, shape, {name}})});
  };
  const Dist by_rows = dist_of_type<Grid, Dims<Head, Row, Depth>, S<Head>, S<Row>>(graph);
  const Ref q = annotate<Reshard>(parameter("q", Dims<Head, Row, Depth>::shape(graph)), by_rows);
  const Ref k = parameter("k", Dims<Depth, Keys, Head>::shape(graph));
  const Ref v = parameter("v", Dims<Keys, Head, Column>::shape(graph));
  const auto iota = [&](const tg::detail::DimSpec& dim) {
    return emit_leaf<Iota>(context, DType::f64, {graph.dim(dim)});
  };
  const Ref row = iota(Row::spec), key = iota(Keys::spec);
  const Ref masks[] = {
      constant(context, DType::boolean, 1), map<GreaterEqual>(row, key),
      map<Less>(map<Exp>(0.1 * (key - 0.5 * row) * (key - 0.5 * row)), number(row, 50)),  // a band, by keys
      map<NotEqual>(row + iota(Head::spec), key),
      map<And>(map<GreaterEqual>(row, key), map<Greater>(key, 20 * iota(Head::spec)))};  // padded on the left
  const Ref out = attend(q, k, v, masks[mask_kind], graph.dim(Keys::spec), {"", rate},
                         Dims<Row, Head, Column>::shape(graph));
  graph.results.add(sum_to(map<Tanh>(out), {}).id);
  return finish_graph(context, true);
}

/// The loss, and the weights after a step of 1 down the gradient.
support::Outputs step(const Graph& graph, const tg::Options& options) {
  const auto store = make_weights(graph, options);
  const auto each_view = [&](const auto& use) {
    for (int i = 0; i < 3; ++i) {
      store->piece(i).dtype() == DType::f32
          ? use(tg::ParameterView<f32>(store->piece(i), store->names.at(std::size_t(i))))
          : use(tg::ParameterView<f64>(store->piece(i), store->names.at(std::size_t(i))));
    }
  };
  each_view([](const auto& view) { view.randomize(1, 1); });
  const tg::Optimizer sgd = tg::Sgd{.lr = 1};
  support::Outputs outputs = {{Bound(graph, cpu::all_kernels(), store, options, &sgd).train({}).loss}};
  each_view([&](const auto& view) {
    const auto values = view.values();
    outputs.emplace_back(values.begin(), values.end());
  });
  return outputs;
}

TEST_CASE("attention and its gradients equal their compositions, whole and sharded") {
  std::mt19937 random(1);
  const auto upto = [&](unsigned most) { return Index{1} + static_cast<Index>(random() % most); };
  for (int round = 0; round < 60; ++round) {
    const Index rows = upto(round % 8 == 0 ? 300 : 70);
    const tg::Sizes sizes = {tg::size<Head>(upto(3)), tg::size<Row>(rows),
                             tg::size<Keys>(1 + rows / 2 + upto(40)), tg::size<Depth>(upto(20)),
                             tg::size<Column>(upto(20))};
    const DType dtype = round % 3 == 0 ? DType::f32 : DType::f64;
    const double tolerance = dtype == DType::f32 ? 2e-5 : support::rounding;
    CAPTURE(round, rows);
    const Graph graph = attention_loss(round % 5, round / 5 % 2 * 0.3, dtype);
    const support::Outputs expected = step(unfused(graph), {.sizes = sizes});
    const support::Outputs fused = step(graph, {.sizes = sizes, .threads = 1});
    CHECK(support::difference(fused, expected) < tolerance);
    CHECK(step(graph, {.sizes = sizes, .threads = 3}) == fused);
    for (const auto& outputs :
         on_ranks("x=2,y=3", sizes, [&](const tg::Options& options, int) { return step(graph, options); }))
      CHECK(support::difference(outputs, expected) < tolerance);
  }
}

using Sequence = Value<f64, Head, Row, Depth>;

constexpr Value<f64> self_attention(Sequence x) {
  const auto keys = tg::rename<Row, OtherRow>(x);
  return tg::sum(tg::attention<Depth, OtherRow>(x, keys, keys, tg::causal_mask<Row, OtherRow>(x)));
}

TEST_CASE("attention holds no scores, but a percentage budget is still of a graph that does") {
  constexpr Index scores = 12 * 1024 * 1024 * Index{sizeof(f64)};
  const tg::Plan plan = tg::plan_for<self_attention>(
      {.sizes = {tg::size<Head>(12), tg::size<Row>(1024), tg::size<Depth>(16)}, .threads = 1});
  CHECK(plan.activation_bytes < scores / 20);
  CHECK(plan.unchunked_activation_bytes >= 2 * scores);
}

using Queries = Value<f64, Row, Head, Layer, Depth>;
using Shared = Value<f64, Head, OtherRow, Depth>;

constexpr Queries grouped(Queries q, Shared k) {
  return tg::attention<Depth, OtherRow>(q, k, k, tg::causal_mask<Row, OtherRow>(q));
}
static_assert(tg::Compiled<grouped>::count("attention") == 1);

TEST_CASE_METHOD(Eagerly, "groups of queries share their keys and values in the one op") {
  const Queries q = eager(sample<f64, Row, Head, Layer, Depth>({5, 2, 3, 4}));
  const Shared k = eager(sample<f64, Head, OtherRow, Depth>({2, 5, 4}, 1));
  const auto scores = tg::where(tg::causal_mask<Row, OtherRow>(q), tg::contract<Depth>(q, k) / 2, -infinity);
  const Queries expected = tg::contract<OtherRow>(tg::softmax<OtherRow>(scores), k), found = grouped(q, k);
  CHECK_THAT(read(found), Near(read(expected)));
  CHECK_THAT(read(tg::grad(found, k, q)), Near(read(tg::grad(expected, k, q))));
}

/// Of attention on the rows that are `real`: its values, gradients and second derivatives, each [Row, Depth].
/// `IsFused` gives the values a dimension of their own.
template <bool IsFused>
constexpr auto padded(Value<f64, Row, Depth> x, Value<bool, Row> real) {
  const auto mask = tg::causal_mask<Row, OtherRow>(x) & tg::rename<Row, OtherRow>(real);
  const auto keys = tg::shard_tensor<Line, S<OtherRow>>(tg::rename<Row, OtherRow>(x));
  Value<f64, Row, Depth> y;
  if constexpr (IsFused) {
    y = tg::attention<Depth, OtherRow>(x, keys, keys, mask);
  } else {
    y = tg::broadcast<Row, Depth>(tg::attention<Depth, OtherRow>(x, keys, tg::sum<Depth>(keys), mask));
  }
  const auto first = tg::grad(tg::sum(tg::sin(y)), x);
  return std::tuple{y, first, tg::grad(tg::sum(first * first), x)};
}

template <bool IsFused>
void check_left_padding() {
  constexpr Index pads = 3, rows = 7;
  const auto x = sample<f64, Row, Depth>({rows, 4});
  Tensor<bool, Row> real({rows});
  std::ranges::fill(real.values().subspan(pads), true);
  // The padding's rows are 0, and the others are those of the sequence without it.
  Numbers expected;
  Eagerly plain;
  const auto add = [&](auto value) {
    expected.resize(expected.size() + 4 * pads);
    std::ranges::copy(plain.read(value), std::back_inserter(expected));
  };
  const auto rest = plain.eager(sample<f64, Row, Depth>({rows - pads, 4}, 2.4 * 4 * pads));
  std::apply([&](auto... values) { (add(values), ...); },
             padded<IsFused>(rest, tg::full<bool, Row>(rest, true)));

  Eagerly e;
  CHECK_THAT(std::apply([&](auto... values) { return numbers(std::tuple(e.eager.read(values)...)); },
                        padded<IsFused>(e.eager(x), e.eager(real))),
             Near(expected, 1e-12));
  const auto run = [&](const tg::Options& options, int /*rank*/) {
    return numbers(tg::bind<padded<IsFused>>(options)(x, real));
  };
  for (const char* mesh : {"x=1", "x=3"}) {
    for (const Numbers& found : on_ranks(mesh, {tg::size<Row>(rows), tg::size<Depth>(4)}, run))
      CHECK_THAT(found, Near(expected, 1e-12));
  }
}

TEST_CASE(
    "a query that sees no key gives 0 and takes no gradient, fused or composed, on shards of the keys") {
  static_assert(tg::Compiled<padded<true>>::count("attention") == 1);
  static_assert(tg::Compiled<padded<false>>::count("attention") == 0);
  check_left_padding<true>();
  check_left_padding<false>();
}

}  // namespace
