// Graphs that are built at run time, against the same models with types.
#include <tgraph/builder/builder.hpp>

#include "support/errors.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::DType, tg::DynDim, tg::DynValue, tg::DynValues;

struct Two : tg::Dim<"two", 2> {};
struct Tap : tg::Dim<"tap", 3> {};
struct Half : tg::Dim<"half"> {};
struct Windows : tg::Dim<"windows"> {};
using Matrix = Value<f64, Row, Column>;

struct Names {
  DynDim row{"row"}, column{"column"}, depth{"depth"}, flat{"flat"}, half{"half"}, windows{"windows"};
  DynDim two{"two", 2}, tap{"tap", 3}, other_row = row.alias("other_row");
};

/// Each result of `Model`, with its sizes, must be that of `build`.
template <auto Model>
void check_same(const auto& build) {
  const auto x = sample<f64, Row, Column>({5, 6});
  // Chains are compiled with this file's flags, which may round otherwise.
  const tg::Options options{.sizes = {tg::size<Row>(5), tg::size<Column>(6)}, .fuse_kernels = false};
  tg::Builder builder;
  const tg::AnyModel model = builder.model(build(builder.input({Names().row, Names().column}, DType::f64)));
  const std::vector<tg::AnyView> found =
      model.bind(model.weights(), options)({tg::AnyView({5, 6}, x.values())});
  auto program = tg::bind<Model>(options);
  std::size_t number = 0;
  const auto compare = [&](const auto& expected) {
    CAPTURE(number);
    const tg::AnyView& result = found.at(number++);
    CHECK(std::ranges::equal(result.sizes(), expected.sizes()));
    CHECK(std::ranges::equal(result.values<std::ranges::range_value_t<decltype(expected.values())>>(),
                             expected.values()));
  };
  std::apply([&](const auto&... results) { (compare(results), ...); }, program(x));
  CHECK(number == found.size());
}

/// The ops that are written alike with and without types.
constexpr auto elementwise(const auto& x) {
  const auto y = tg::sin(3 * x), positive = 2 + x;
  return std::tuple(tg::exp(x) - tg::log(positive) / tg::cos(x), -tg::tanh(x) + tg::sigmoid(y) * tg::erf(x),
                    tg::sqrt(positive) - tg::rsqrt(positive) + tg::relu(x), tg::gelu_tanh(x) + tg::gelu(y),
                    tg::silu(x) * tg::abs(y) * tg::Setting{"gain", 3},
                    tg::maximum(x, y) - tg::minimum(x, 0.25), (x < y) & (x >= 0), (x > y) | !(0 <= x),
                    tg::equal(tg::relu(x), 0), tg::not_equal(tg::relu(x), x),
                    tg::where(x < y, 7, tg::dropout(tg::stop_gradient(x), 0.5)));
}
constexpr auto typed_elementwise(Matrix x) { return elementwise(x); }

TEST_CASE("a builder's elementwise ops give the typed ones' bits") {
  check_same<typed_elementwise>([](const DynValue& x) {
    return std::apply([](const auto&... results) { return DynValues{results...}; }, elementwise(x));
  });
}

constexpr auto reshaping(Matrix x) {
  const auto parts = tg::split<Column, Half, Two>(x);
  const auto other = tg::rename<Row, OtherRow>(x);
  const auto ids = tg::cast<i32>(tg::abs(tg::take<Column>(other, 1)) * 5);
  return std::tuple(
      tg::sum<Row>(x), tg::max<Two, Row>(parts), tg::min(x), tg::mean<Half, Row>(parts),
      tg::contract<Column>(other, x), tg::transpose<Column, Row>(x), tg::broadcast<Row, Tap, Column>(x),
      tg::merge<Flat, Two, Row>(parts), tg::concat<Depth, Tap, Column>(tg::slice<Column, Tap>(x, 2), x),
      tg::gather<Column>(x, ids), tg::iota<Tap>(x) * tg::extent<Row>(x) + tg::full<i64, Two>(x, 4));
}

TEST_CASE_METHOD(Names, "a builder's ops on dimensions give the typed ones' bits, in their order") {
  check_same<reshaping>([&](const DynValue& x) {
    const DynValue parts = tg::split(x, column, {half, two});
    const DynValue other = tg::rename(x, row, other_row);
    const DynValue ids = tg::cast(tg::abs(tg::take(other, column, 1)) * 5, DType::i32);
    CHECK(ids.dims() == tg::DynDims{other_row});
    CHECK(ids.dtype() == DType::i32);
    return DynValues{tg::sum(x, {row}),
                     tg::max(parts, {two, row}),
                     tg::min(x),
                     tg::mean(parts, {half, row}),
                     tg::contract(other, x, {column}),
                     tg::transpose(x, {column, row}),
                     tg::broadcast(x, {row, tap, column}),
                     tg::merge(parts, flat, {two, row}),
                     tg::concat(tg::slice(x, column, tap, 2), x, depth, tap, column),
                     tg::gather(x, ids, column),
                     tg::iota(x, tap) * tg::extent(x, row) + tg::full(x, DType::i64, {two}, 4)};
  });
}

constexpr auto layers(Matrix x) {
  const auto gain = tg::take<Row>(x, 0), bias = tg::take<Row>(x, 1);
  const auto keys = tg::rename<Row, OtherRow>(x);
  const auto values = tg::slice<Column, Two>(keys);
  const tg::Window<tg::Slide<Row, Tap, Windows>> window{.stride = 2, .padding_before = 2, .padding_after = 1};
  const auto [last, all] = tg::scan<Column>(
      x, tg::sum<Column>(x),
      [](auto step, auto state) { return std::pair(tg::tanh(state + step), state * step); },
      tg::Direction::backward);
  const auto attended = tg::attention<Column, OtherRow>(x, keys, values, tg::causal_mask<Row, OtherRow>(x));
  return std::tuple(tg::softmax<Row>(x), tg::layer_norm<Column>(x, gain, bias),
                    tg::rms_norm<Column>(x, gain, 0.1), attended,
                    tg::attention<Column, OtherRow>(x, keys, values),
                    tg::conv<Column>(x, tg::slice<Row, Tap>(x), window), tg::max_pool(x, window),
                    tg::avg_pool(x, window), last, all, tg::grad(tg::sum(all * last) + tg::sum(attended), x));
}

TEST_CASE_METHOD(Names, "a builder's layers, scans and gradients give the typed ones' bits") {
  check_same<layers>([&](const DynValue& x) {
    const DynValue gain = tg::take(x, row, 0), bias = tg::take(x, row, 1);
    const DynValue keys = tg::rename(x, row, other_row);
    const DynValue values = tg::slice(keys, column, two);
    const tg::DynWindow window{{row, tap, windows, 2, 1, 2, 1}};
    const auto body = [](const DynValues& step, const DynValues& state) {
      return std::pair(DynValues{tg::tanh(state[0] + step[0])}, DynValues{state[0] * step[0]});
    };
    const auto [last, all] = tg::scan({x}, {tg::sum(x, {column})}, column, body, tg::Direction::backward);
    const DynValue attended =
        tg::attention(x, keys, values, tg::causal_mask(x, row, other_row), column, other_row);
    return DynValues{tg::softmax(x, row),
                     tg::layer_norm(x, gain, bias, column),
                     tg::rms_norm(x, gain, column, 0.1),
                     attended,
                     tg::attention(x, keys, values, column, other_row),
                     tg::conv(x, tg::slice(x, row, tap), {column}, window),
                     tg::max_pool(x, window),
                     tg::avg_pool(x, window),
                     last[0],
                     all[0],
                     tg::grad(tg::sum(all[0] * last[0]) + tg::sum(attended), {x})[0]};
  });
}

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Column, Depth>, up), (Value<f32, Depth, Tap>, down));
};

constexpr Value<f32> net_loss(Net w, Value<f32, Row, Column> x, Value<i64, Row> labels) {
  const auto rows = tg::shard_tensor<Grid, S<Row>, R>(x);
  const auto hidden = tg::gelu(tg::contract<Column>(rows, tg::shard_tensor<Grid, R, S<Depth>>(w.up)));
  const auto logits = tg::contract<Depth>(tg::dropout(hidden, 0.25), w.down);
  return tg::cross_entropy<Tap>(tg::reshard<Grid, S<Row>, R>(logits), labels);
}

/// Every string that it is made from is gone when it returns.
tg::AnyLoss built_loss(const tg::Optimizer& optimizer) {
  const DynDim row(std::string("row")), column(std::string("column")), depth(std::string("depth")),
      tap(std::string("tap"), 3);
  const tg::DynMesh mesh{"x", "y"};
  tg::Builder builder;
  const DynValue up = builder.parameter(std::string("up"), {column, depth});
  const DynValue down = builder.parameter(std::string("down"), {depth, tap});
  const DynValue rows = tg::shard_tensor(builder.input({row, column}), mesh, {row, tg::Replicate{}});
  const DynValue hidden =
      tg::gelu(tg::contract(rows, tg::shard_tensor(up, mesh, {tg::Replicate{}, depth}), {column}));
  const DynValue logits =
      tg::reshard(tg::contract(tg::dropout(hidden, 0.25), down, {depth}), mesh, {row, tg::Replicate{}});
  return builder.loss(tg::cross_entropy(logits, builder.input({row}, DType::i64), tap), optimizer);
}

TEST_CASE("a built loss trains as the typed one does, under a budget and on a mesh") {
  constexpr Index rows = 256;
  const auto x = sample<f32, Row, Column>({rows, 4});
  std::vector<i64> labels(rows);
  for (std::size_t i = 0; i < labels.size(); ++i)
    labels[i] = i % 7 == 0 ? tg::ignored_label : static_cast<i64>(i % 3);
  const auto train = [&](const tg::AnyLoss& loss, const tg::Options& options) {
    tg::AnyWeights weights = loss.weights(options);
    weights.randomize(1, 0.5);
    tg::AnyTrainer trainer = loss.bind(weights, options);
    Numbers steps;
    for (int step = 0; step < 3; ++step) {
      const tg::StepResult result =
          trainer.step({tg::AnyView({rows, 4}, x.values()), tg::AnyView({rows}, labels)});
      steps.insert(steps.end(), {result.loss, result.grad_norm});
    }
    return std::pair(steps, trainer.plan());
  };
  const tg::Adam adam{.lr = 0.01};
  const tg::AnyLoss built = built_loss(adam), typed = tg::erase<net_loss>(adam);
  tg::Options options{.sizes = {tg::size(DynDim("row"), rows), tg::size<Column>(4), tg::size<Depth>(64)},
                      .threads = 1};
  const auto [expected, whole] = train(typed, options);
  CHECK(train(built, options).first == expected);

  options.budget = tg::Budget("48KiB");
  const auto [chunked, plan] = train(built, options);
  CHECK(whole.activation_bytes > 48 * 1024);
  CHECK(plan.activation_bytes <= 48 * 1024);
  CHECK_THAT(chunked, Near(expected, 1e-5));

  const auto both = [&](const tg::Options& own, int /*rank*/) {
    return std::pair(train(built, own), train(typed, own).second);
  };
  for (const auto& [found, typed_plan] : on_ranks("x=2,y=2", options.sizes, both)) {
    CHECK_THAT(found.first, Near(expected, 1e-5));
    CHECK(!typed_plan.collectives.empty());
    const auto moves = [](const tg::Collective& one) { return std::tuple(one.kind, one.axis, one.bytes); };
    CHECK(std::ranges::equal(found.second.collectives, typed_plan.collectives, {}, moves, moves));
  }
}

TEST_CASE_METHOD(Names, "a model and a loss of one builder share their weights") {
  tg::Builder builder;
  const DynValue y = builder.input({two}) * builder.parameter("layer.0/gain", {two});
  const tg::AnyModel model = builder.model({y});
  const tg::AnyLoss loss = builder.loss(tg::sum(y * builder.input({two})), tg::Sgd{.lr = 1});
  const tg::AnyWeights weights = model.weights();
  const std::vector<f32> x{1, 2}, slope{3, 5};
  loss.bind(weights).step({tg::AnyView({2}, x), tg::AnyView({2}, slope)});
  CHECK(weights.values("layer.0/gain") == std::vector<f32>{-3, -10});
  CHECK(numbers(model.bind(weights)({tg::AnyView({2}, x)})[0]) == Numbers{-3, -20});
}

TEST_CASE_METHOD(Names, "Propagated tells where values lie, and how they are read") {
  tg::Builder builder;
  const tg::DynMesh mesh{"x", "y"};
  const DynValue a = tg::shard_tensor(builder.input({row, column}), mesh, {row, column});
  const DynValue b = builder.input({other_row, column});
  const DynValue product = tg::contract(a, b, {column});
  const tg::Propagated placed({product});
  CHECK(placed.axes_of(product, row) == std::vector{0});
  CHECK(placed.axes_of(product, other_row).empty());
  CHECK(placed.axes_of(b, column).empty());
  CHECK(placed.axes_as_read(b, column) == std::vector{1});
  CHECK(placed.partial_status(product) == std::vector{tg::Reduction::none, tg::Reduction::sum});
  CHECK_THROWS_WITH(placed.axes_of(a + 1, row), ContainsSubstring("made later"));
}

#define REFUSED(call, words) \
  CHECK_THAT(tg::test::error_of([&] { static_cast<void>(call); }), ContainsSubstring(words))

TEST_CASE_METHOD(Names, "each mistake is an Error that names it, and the builder goes on") {
  tg::Builder builder;
  const DynValue x = builder.input({row, two}), ids = tg::iota(x, row), flags = x > 0;
  const DynValue w = builder.parameter("w", {two}), keys = tg::rename(x, row, other_row);

  REFUSED(DynDim(""), "needs a name");
  REFUSED(DynDim("a", -1), "the size of a is -1");
  REFUSED(builder.input({DynDim("two", 3)}), "share the name two");
  REFUSED(builder.input({row, row}), "row would appear twice");
  REFUSED(builder.input({row}, DType::bf16), "Options::dtype");
  REFUSED(builder.parameter("w", {row}), "two parameters have the name 'w'");
  REFUSED(builder.parameter("", {row}), "needs a name");
  tg::DynDims many;
  while (many.size() < 9) many.emplace_back(std::to_string(many.size()), 1);
  REFUSED(x + tg::full(x, DType::f32, many, 1), "more than 9 dimensions");

  REFUSED(tg::exp(DynValue()), "empty DynValue");
  REFUSED(x + DynValue(), "before anything was assigned");
  REFUSED(x + tg::Builder().input({row}), "another Builder");
  REFUSED(x * ids, "tgraph::mul: an operand is i64[row], but must be f32");
  REFUSED(tg::exp(ids), "tgraph::exp: it does not take i64[row]");
  REFUSED(ids / 2, "does not take i64");
  REFUSED(ids * 0.5, "a fraction");
  REFUSED(x & x, "does not take f32");
  REFUSED(tg::where(x, x, 0), "must be bool");
  REFUSED(tg::iota(x, row, DType::boolean), "not in bool");
  REFUSED(tg::dropout(x, 1), "below 1");

  REFUSED(tg::sum(flags), "does not take bool");
  REFUSED(tg::mean(ids), "does not take i64");
  REFUSED(tg::max(x, {column}), "tgraph::max: column is not a dimension of f32[row, two]");
  REFUSED(tg::contract(x, w, {row}), "tgraph::contract: row is not a dimension of f32[two]");
  REFUSED(tg::broadcast(x, {row, column}), "every dimension");
  REFUSED(tg::transpose(x, {row}), "every dimension");
  REFUSED(tg::transpose(w, {row, two}), "row is not a dimension");
  REFUSED(tg::rename(x, row, column), "alias");
  REFUSED(tg::split(x, two, {tap}), "two has 2 indices, but its parts have 3");
  REFUSED(tg::split(x, row, {two, half}), "twice");
  REFUSED(tg::merge(x, flat, {}), "at least one part");
  REFUSED(tg::merge(x, flat, {column, row}), "column is not a dimension");
  REFUSED(tg::merge(x, two, {row}), "twice");
  REFUSED(tg::slice(x, row, two), "twice");
  REFUSED(tg::take(x, row, -1), "before index 0");
  REFUSED(tg::concat(x, w, flat, two, two), "must agree");
  REFUSED(tg::gather(x, w, row), "does not take f32");
  REFUSED(tg::unfold(x, {}), "1 to 3 dimensions");
  REFUSED(tg::unfold(x, {{row, half, windows}}), "static size");
  REFUSED(tg::unfold(x, {{row, two, windows}}), "twice");
  REFUSED(tg::max_pool(x, {{row, tap, windows, 0}}), "stride");
  REFUSED(tg::conv(x, w, {two}, {{row, tap, windows, 1, 1, 7}}), "tap is not a dimension of f32[two]");
  REFUSED(tg::softmax(x, column), "tgraph::softmax: column");
  REFUSED(tg::layer_norm(x, x, w, two), "only the dimension two");
  REFUSED(tg::attention(x, x, x, two, row), "q must not have row");
  REFUSED(tg::attention(x, keys, keys, tg::iota(x, tap) > 0, two, other_row), "neither q nor v");
  REFUSED(tg::cross_entropy(x, ids, row), "need the dimensions [two]");
  REFUSED(tg::grad(x, {w}), "no dimensions");

  REFUSED(tg::shard_tensor(x, {"a"}, {row, two}), "1 axes, but there are 2 placements");
  REFUSED(tg::shard_tensor(x, {}, {}), "1 to 6 axes");
  REFUSED(tg::shard_tensor(x, {"a"}, {column}), "column is not a dimension");
  REFUSED(tg::reshard(x, {"a"}, {tg::Reduction::any}), "cannot be a Partial any");
  REFUSED(tg::shard_tensor(x, {"a", "a"}, {row, two}), "two axes of a mesh");

  DynValue escaped;
  const auto scan_with = [&](const auto& next) {
    return tg::scan({x}, {w}, row, [&](const DynValues& step, const DynValues& /*state*/) {
      escaped = step[0];
      return std::pair<DynValues, DynValues>(next(step[0]), {});
    });
  };
  REFUSED(scan_with([](const DynValue& step) { return DynValues{step, step}; }), "returns one of 2");
  REFUSED(scan_with([](const DynValue& step) { return DynValues{tg::sum(step)}; }), "but returns f32[]");
  REFUSED(
      scan_with([&](const DynValue& step) { return static_cast<void>(builder.model({x})), DynValues{step}; }),
      "in the body of a scan");
  REFUSED(escaped + 1, "is used outside it");

  REFUSED(builder.model({}), "needs a result");
  REFUSED(builder.loss(x, tg::Sgd{}), "a loss has no dimensions");
  REFUSED(builder.loss(tg::sum(x), tg::Sgd{}), "depends on no parameter");

  const tg::AnyModel model = builder.model({tg::sum(x + w, {two})});
  const std::vector<f32> values{1, 2, 3, 4};
  CHECK(numbers(model.bind(model.weights(), {.sizes = {tg::size(row, 2)}})(
            {tg::AnyView({2, 2}, values)})[0]) == Numbers{3, 7});

  REFUSED(builder.model({tg::shard_tensor(x, {"a"}, {row}) + tg::shard_tensor(w, {"b"}, {two})}),
          "two meshes");
  const tg::Builder taker = std::move(builder);
  REFUSED(builder.input({row}), "moved from");  // NOLINT(bugprone-use-after-move)
}

#undef REFUSED

}  // namespace
