// The layers and the options that docs/cuda.md lists, where no other case has them.
#include <memory_resource>

#include "devices.hpp"
#include "models.hpp"
#include "support/files.hpp"

namespace {

using namespace conformance;
using tg::DType, tg::size, tg::detail::build_graph, tg::detail::dense_view;

/// A few steps of f32 sums in another order stay below this.
constexpr double f32_rounding = 2e-6;
constexpr tg::AdamW adamw{.lr = 0.01, .eps = 1e-2, .weight_decay = 0.1};

struct Tap : tg::Dim<"tap", 3> {};
struct Unit : tg::Dim<"unit"> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Tap, Column, Depth>, filter), (tg::BatchNorm<Depth>, norm),
                           (tg::Gru<Depth, Unit>, gru), (tg::Lstm<Depth, Unit>, lstm));
};

constexpr Value<f32> layers(const Net& w, Stream x, Value<f32, Batch, Unit>& hidden) {
  using Same = tg::Window<tg::Slide<Row, Tap>>;
  const auto maps = tg::batch_norm(tg::conv<Column>(x, w.filter, Same{.padding = 1}), w.norm);
  const auto pooled = tg::max_pool(maps, Same{.padding = 1}) + tg::avg_pool(maps, Same{.padding = 1}) +
                      tg::randn<f32, Batch, Row, Depth>(x);
  const auto [last, all] = tg::gru<Row>(w.gru, pooled, hidden);
  const auto more = std::get<1>(tg::lstm<Row>(w.lstm, pooled, std::tuple(last, last)));
  hidden = last;
  return tg::mean(all * all) + tg::mean(tg::tanh(more));
}

DEVICE_CASE(stateful_layers, "convolutions, pools, scans, statistics and state train as on the CPU") {
  const auto on = [](const std::shared_ptr<tg::Accelerator>& accelerator) {
    const tg::Optimizer optimizer = adamw;
    Run run(build_graph<layers>(true), &optimizer,
            {.sizes = {size<Batch>(3), size<Row>(6), size<Column>(2), size<Depth>(4), size<Unit>(5)},
             .accelerator = accelerator});
    Numbers all;
    for (int number = 0; number < 4; ++number) {
      auto x = sample<f32, Batch, Row, Column>({3, 6, 2}, number);
      const tg::detail::RawView input = dense_view(x.values().data(), DType::f32, {3, 6, 2});
      const tg::StepResult step = run.bound.train({&input, 1});
      CHECK_FALSE(step.skipped);
      all.insert(all.end(), {step.loss, step.grad_norm});
    }
    std::ranges::copy(run.stored(), std::back_inserter(all));
    return all;
  };
  CHECK_THAT(on(device.open()), Near(on(nullptr), f32_rounding));
}

struct Upper : tg::Dim<"upper"> {};
struct Lower : tg::Dim<"lower"> {};

constexpr auto in_parts(Value<f64, Row, Column> x) {
  const auto [upper, lower] =
      tg::moe_sub_mesh_tensors<Grid, X, Value<f64, Upper, Column>, Value<f64, Lower, Column>>(
          tg::shard_tensor<Grid, S<Row>, S<Column>>(x));
  const auto joined = tg::moe_global_mesh_tensor<Value<f64, Row, Column>, Grid, X, S<Row>, S<Column>>(
      std::tuple{upper * 2, lower * lower});
  const auto own = tg::dtensor_to_local<Grid, S<Row>, S<Column>>(joined);
  const auto flat = tg::dist_reshape<Value<f64, Flat>, Grid, S<Flat>, S<Flat>>(
      tg::dtensor_from_local<Grid, S<Row>, S<Column>>(own * own));
  return std::tuple{flat, tg::grad(tg::sum(flat * tg::iota<Flat, f64>(x)), x)};
}

DEVICE_CASE(sub_meshes, "sub-meshes, local code and a local reshape") {
  auto x = counting<Row, Column>({4, 6});
  const auto on = [&](const std::shared_ptr<tg::Accelerator>& accelerator) {
    const tg::Sizes sizes = {size<Row>(4), size<Column>(6), size<Flat>(24)};
    return on_ranks("x=2,y=2", sizes, [&](tg::Options options, int /*rank*/) {
      options.accelerator = accelerator;
      return Run(build_graph<in_parts>(false), nullptr, options)
          .results({dense_view(x.values().data(), DType::f64, {4, 6})});
    });
  };
  CHECK(on(device.open()) == on(nullptr));
}

DEVICE_CASE(options_that_work, "the other options give the CPU's results, on two ranks") {
  const auto gpu = device.open();
  using Change = void (*)(tg::Options&);
  const Change changes[] = {
      [](tg::Options& o) { o.overlap = false, o.fuse_kernels = false, o.threads = 2, o.one_pass = true; },
      [](tg::Options& o) { o.zero = 2, o.zero_axis = "x", o.memory = std::pmr::new_delete_resource(); },
      [](tg::Options& o) { o.seed = 7, o.settings["dropout"] = 0.5, o.no_decay = {"table"}; },
      [](tg::Options& o) { o.trainable = {"layers"}, o.frozen = {"layers.up"}, o.keep_gradients = true; }};
  for (const Change& change : changes) {
    CAPTURE(&change - changes);
    const auto on = [&](const std::shared_ptr<tg::Accelerator>& accelerator) {
      return on_ranks("x=2", language_sizes(), [&](tg::Options options, int /*rank*/) {
        options.accelerator = accelerator;
        change(options);
        LanguageRun run(adamw, options);
        for (int number = 0; number < 3; ++number) run.step(number, 9);
        return run.stored();
      })[1];
    };
    CHECK_THAT(on(gpu), Near(on(nullptr), f32_rounding));
  }
}

DEVICE_CASE(total_budgets, "a total budget is met with no early updates, or refused") {
  tg::Options options{.sizes = language_sizes(), .accelerator = device.open(), .one_pass = true};
  const Index unbounded = LanguageRun(adamw, options).bound.plan().total_bytes;
  options.total_budget = tg::Budget::least();
  LanguageRun least(adamw, options);
  const tg::Plan& plan = least.bound.plan();
  CHECK(plan.total_bytes < unbounded);
  CHECK_FALSE(plan.updates_early);
  CHECK_THAT(least.steps(0, 3),
             Near(LanguageRun(adamw, {.sizes = language_sizes()}).steps(0, 3), f32_rounding));
  options.total_budget = tg::Budget::bytes(plan.state_bytes);
  CHECK_THROWS_AS(LanguageRun(adamw, options), tg::OverBudget);
}

TEST_CASE("the tiled kernel takes the products that cuBLAS declines", "[simulated]") {
  const TestDevice device(true);
  device.counts()->gemm_declines = true;
  CHECK_THAT(LanguageRun(adamw, {.sizes = language_sizes(), .accelerator = device.open()}).steps(0, 2),
             Near(LanguageRun(adamw, {.sizes = language_sizes()}).steps(0, 2), f32_rounding));
  CHECK(device.counts()->gemms == 0);
}

DEVICE_CASE(refused_options, "what only the CPU does is refused by name") {
  const auto gpu = device.open();
  CHECK_ERROR(PlaneRun(tg::AdamW8{}, {.accelerator = gpu}), "AdamW8 runs only on the CPU");
  CHECK_ERROR(PlaneRun(adamw, {.accelerator = gpu, .check_nan = true}),
              "check_nan looks at values on the CPU");
  CHECK_ERROR(PlaneRun(adamw, {.accelerator = gpu, .weights = DType::int4}), "Options::weights is int4");
}

}  // namespace
