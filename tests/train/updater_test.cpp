// A trainer's groups, micro-batches, skipped steps, masters and memory, alone and on meshes.
#include <catch2/generators/catch_generators.hpp>

#include "support/heap.hpp"
#include "support/small_model.hpp"

namespace {

using namespace small_model;
using tg::DType;

const tg::Optimizer grouped =
    tg::Optimizer(adamw).with({"blocks.up", "table"}, tg::Lamb{.lr = 0.01, .eps = 1e-3});

Index updates_in(const Run& run) {
  const std::string text = run.trainer.text();
  Index count = 0;
  for (std::size_t at = 0; (at = text.find("= update", at)) != std::string::npos; ++at) ++count;
  return count;
}

Batch with_target(double target) {
  Batch rows = batch(0);
  rows.targets.values().back() = target;
  return rows;
}

TEST_CASE("fusion leaves one update for each rule and type, and changes no bit") {
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  Run fused(grouped, {.sizes = sizes(), .dtype = dtype});
  Run unfused(grouped, {.sizes = sizes(), .dtype = dtype, .fuse_optimizer = false});
  CHECK(updates_in(fused) == 3);
  CHECK(updates_in(unfused) == 5);
  CHECK(updates_in(Run(adamw)) == 2);
  CHECK(fused.steps(0, 100) == unfused.steps(0, 100));
  CHECK(fused.masters() == unfused.masters());
}

TEST_CASE("each group takes the step that its rule would take alone") {
  Run both(tg::Optimizer(adamw).with({"blocks"}, tg::Sgd{.lr = 0.5})), first(adamw),
      second(tg::Sgd{.lr = 0.25});
  both.trainer.optimizer().rule<tg::Sgd>(1).lr = 0.25;
  for (Run* run : {&both, &first, &second}) run->steps(0, 1);
  for (const std::string& name : both.weights.names())
    CHECK(both.master(name) == (name.starts_with("blocks.") ? second : first).master(name));
}

TEST_CASE("a schedule scales the rates of all groups") {
  Run scaled(grouped), halved(grouped);
  scaled.trainer.optimizer().scale_rates(0.5);
  halved.trainer.optimizer().rule<tg::AdamW>().lr /= 2;
  halved.trainer.optimizer().rule<tg::Lamb>(1).lr /= 2;
  CHECK(scaled.steps(0, 3) == halved.steps(0, 3));
  CHECK(scaled.masters() == halved.masters());
}

TEST_CASE("a frozen parameter has no gradient or state, and keeps its values") {
  Run all(adamw), part(adamw, {.sizes = sizes(), .frozen = {"blocks"}});
  const Numbers before = part.master("blocks.up");
  CHECK(part.step(batch(0)).grad_norm < all.step(batch(0)).grad_norm);
  CHECK(part.master("blocks.up") == before);
  CHECK_THAT(part.master("table"), Near(all.master("table"), f32_rounding));
  const auto bytes = [](const std::vector<std::string>& frozen) {
    return tg::plan_for<loss>(adamw, {.sizes = sizes(32, 64), .frozen = frozen}).state_bytes;
  };
  CHECK(bytes({}) - bytes({"blocks.up"}) == 2 * 32 * 64 * 12);
  CHECK_THROWS_WITH(bytes({"block"}), ContainsSubstring("no parameter 'block'"));
  CHECK_THROWS_WITH(bytes({"blocks", "head", "table"}), ContainsSubstring("nothing to train"));
}

TEST_CASE("micro-batches weighted by their rows equal one large batch, on any mesh and stage") {
  const int zero = GENERATE(0, 1, 2, 3);
  const std::string mesh = GENERATE("x=1", "x=3", "x=2,y=2");
  CAPTURE(zero, mesh);
  Run whole(grouped, {.sizes = sizes(), .clip = 0.5});
  Numbers expected;
  for (const Index first : {0, 6}) {
    const tg::StepResult result = whole.step(batch(first));
    expected.insert(expected.end(), {result.loss, result.grad_norm});
  }
  std::ranges::copy(whole.masters(), std::back_inserter(expected));
  const auto in_parts = [&](tg::Options options, int /*rank*/) {
    options.clip = 0.5;
    options.zero = zero;
    Run run(grouped, options);
    Numbers all;
    for (const Index first : {0, 6}) {
      for (const auto& [rows, weight] : {std::pair(batch(first, 3), 3), std::pair(batch(first + 3, 1), 1)})
        run.trainer.accumulate(rows.ids, rows.targets, weight);
      const tg::StepResult result = run.step(batch(first + 4, 2), 2);
      all.insert(all.end(), {result.loss, result.grad_norm});
    }
    std::ranges::copy(run.masters(), std::back_inserter(all));
    return all;
  };
  for (const Numbers& rank : on_ranks(mesh, sizes(), in_parts))
    CHECK_THAT(rank, Near(expected, f32_rounding));
}

TEST_CASE("the stride of a dimension of size 1 does not matter") {
  // `up` is [2, 1, 100] and `down` is [2, 100, 1].
  const auto trained = [zero = GENERATE(0, 1, 2, 3)](tg::Options options, int /*rank*/) {
    options.zero = zero;
    Run run(tg::Sgd{}, options);
    run.steps(0, 1);
    return run.masters();
  };
  const Numbers expected = on_ranks("x=1", sizes(1, 100), trained)[0];
  for (const Numbers& masters : on_ranks("x=2", sizes(1, 100), trained))
    CHECK_THAT(masters, Near(expected, f32_rounding));
}

TEST_CASE("a step that fails drops its micro-batches") {
  Run run(adamw), plain(adamw);
  const Batch rows = batch(9);
  for (const double weight : {-1.0, infinity, not_a_number}) {
    run.trainer.accumulate(rows.ids, rows.targets);
    CHECK_THROWS_WITH(run.step(rows, weight), ContainsSubstring("must be finite and at least 0"));
  }
  CHECK(run.steps(0, 2) == plain.steps(0, 2));
  CHECK(run.masters() == plain.masters());
}

TEST_CASE("a gradient that is not finite on one rank is skipped on all, and leaves no trace") {
  const int zero = GENERATE(0, 1, 2, 3);
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  CAPTURE(zero, dtype);
  const auto outcomes = on_ranks("x=3,y=2", sizes(), [&](tg::Options options, int /*rank*/) {
    options.zero = zero;
    options.dtype = dtype;
    Run run(grouped, options), plain(grouped, options);
    const bool first = run.step(batch(0)).skipped;
    const bool bad = run.step(with_target(infinity)).skipped;
    const Batch poisoned = with_target(not_a_number);
    run.trainer.accumulate(poisoned.ids, poisoned.targets);
    const bool accumulated = run.step(batch(0)).skipped;
    run.steps(1, 3);
    plain.steps(0, 3);
    return std::tuple(!first && bad && accumulated, run.masters(), plain.masters());
  });
  for (const auto& [reported, masters, expected] : outcomes) {
    CHECK(reported);
    CHECK(masters == expected);
  }
}

TEST_CASE("LAMB moves each layer by its own norm, however that is sharded") {
  const int zero = GENERATE(0, 1, 2, 3);
  const auto shares = on_ranks("x=3,y=2", sizes(), [&](tg::Options options, int /*rank*/) {
    options.zero = zero;
    Run run(tg::Lamb{.lr = 0.125}, options);
    run.weights.at("blocks.up")[1].fill(2);
    Numbers moved;  // of each layer: the norm of its step over its own
    const std::map<std::string, Numbers> before{{"blocks.up", run.master("blocks.up")},
                                                {"blocks.bias", run.master("blocks.bias")}};
    run.steps(0, 1);
    for (const auto& [name, old] : before) {
      const Numbers now = run.master(name);
      double steps[2] = {}, norms[2] = {};
      for (std::size_t i = 0; i < now.size(); ++i) {
        steps[2 * i / now.size()] += (now[i] - old[i]) * (now[i] - old[i]);
        norms[2 * i / now.size()] += old[i] * old[i];
      }
      moved.insert(moved.end(), {std::sqrt(steps[0] / norms[0]), std::sqrt(steps[1] / norms[1])});
    }
    return moved;
  });
  for (const Numbers& moved : shares) CHECK_THAT(moved, Near(Numbers(4, 0.125), 1e-7));
}

TEST_CASE("a master keeps what its weight cannot, until the weight is changed from outside") {
  const DType dtype = GENERATE(DType::bf16, DType::f16);
  Run run(tg::Sgd{.lr = 0}, {.sizes = sizes(), .dtype = dtype});
  run.weights.at("blocks.bias").fill(1);
  run.trainer.master("blocks.bias").fill(1 + 0x1p-12F);
  run.weights.at("blocks.bias")[1].fill(0.5);
  while (run.step(batch(0)).skipped) REQUIRE(run.trainer.loss_scale() > 1);
  CHECK(run.weights.at("blocks.bias")[0].values() == std::vector<f32>(7, 1));
  CHECK(run.weights.at("blocks.bias")[1].values() == std::vector<f32>(7, 0.5));
  CHECK(run.trainer.master("blocks.bias")[0].values() == std::vector<f32>(7, 1 + 0x1p-12F));
  run.weights.at("blocks.bias").fill(3);
  CHECK(run.master("blocks.bias") == Numbers(14, 3));
}

TEST_CASE("in f16 the loss scale saves a gradient that would underflow") {
  const auto moved = [](DType dtype, bool scales) {
    Run run(tg::Sgd{.lr = 0x1p24}, {.sizes = sizes(), .dtype = dtype, .frozen = {"head"}});
    run.weights.at<f64>("head").fill(0x1p-26);
    if (!scales)
      tg::detail::as_bound(tg::detail::BoundAccess::of(run.trainer))
          .updater()
          .resume({.missed = tg::detail::Table<Index>(6)});
    run.step(batch(0));
    return run.master("blocks.up");
  };
  const Near exact(moved(DType::f32, true), 0x1p-11);
  CHECK_THAT(moved(DType::f16, true), exact);
  CHECK_THAT(moved(DType::f16, false), !exact);
}

TEST_CASE("the loss scale halves at each overflow, and doubles after 2000 steps with none") {
  CHECK(Run(adamw, {.sizes = sizes(), .dtype = DType::bf16}).trainer.loss_scale() == 1);
  Run run(tg::Sgd{.lr = 0x1p-30}, {.sizes = sizes(), .threads = 1, .dtype = DType::f16});
  const Numbers before = run.masters();
  const Batch far = with_target(1000);
  double scale = 0x1p16;
  CHECK(run.trainer.loss_scale() == scale);
  while (run.step(far).skipped) {
    REQUIRE(run.trainer.loss_scale() == (scale /= 2));
    CHECK(run.masters() == before);
  }
  CHECK(scale < 0x1p12);
  run.steps(0, 1998);
  CHECK(run.trainer.loss_scale() == scale);
  run.steps(0, 1);
  CHECK(run.trainer.loss_scale() == 2 * scale);
}

TEST_CASE("a step allocates nothing at any ZeRO stage") {
  const int zero = GENERATE(0, 1, 2, 3);
  const auto calls = on_ranks("x=2,y=2", sizes(), [&](tg::Options options, int /*rank*/) {
    options.zero = zero;
    options.dtype = DType::bf16;
    options.clip = 1;
    Run run(grouped, options);
    const Batch rows = batch(0);
    return support::heap_use_of([&] {
             run.trainer.accumulate(rows.ids, rows.targets);
             run.step(rows);
           })
        .calls;
  });
  CHECK(calls == std::vector<Index>(4, 0));
}

TEST_CASE("the ZeRO stages take the bytes that their paper gives") {
  const int n = GENERATE(1, 2, 3, 8);
  const double parameters = 2 * (2 * 240 * 960 + 960) + 960 + 4 * 240;
  const auto per_parameter = [&](DType dtype) {
    Numbers bytes;
    for (int zero = 0; zero <= 3; ++zero) {
      const tg::Options options{.sizes = sizes(240, 960),
                                .mesh = tg::MeshShape(tg::detail::text("x=", n)),
                                .dtype = dtype,
                                .zero = zero};
      bytes.push_back(static_cast<double>(tg::plan_for<loss>(adamw, options).state_bytes) / parameters);
    }
    return bytes;
  };
  CHECK_THAT(per_parameter(DType::f32), Near({16, 8 + 8.0 / n, 4 + 12.0 / n, 16.0 / n}, 0.01));
  // Gradients stay in f32.
  CHECK_THAT(per_parameter(DType::bf16), Near({18, 6 + 12.0 / n, 2 + 16.0 / n, 18.0 / n}, 0.01));
}

TEST_CASE("bind refuses a stage, an axis or a type that the weights do not suit") {
  CHECK_THROWS_WITH(Run(adamw, {.sizes = sizes(), .zero = 4}), ContainsSubstring("zero is 4"));
  CHECK_THROWS_WITH(Run(adamw, {.sizes = sizes(), .zero = 1, .zero_axis = "dq"}), ContainsSubstring("dq"));
  CHECK_THROWS_WITH(Run(adamw, {.sizes = sizes(), .dtype = DType::f64}), ContainsSubstring("not as f64"));
  tg::Weights<Net> whole(sizes());
  CHECK_THROWS_WITH(tg::bind<loss>(whole, adamw, {.sizes = sizes(), .dtype = DType::bf16}),
                    ContainsSubstring("stored as f32"));
  const auto at_stage_3 = [&](tg::Options options, int /*rank*/) {
    options.zero = 3;
    return tg::bind<loss>(whole, adamw, options).plan().state_bytes;
  };
  CHECK_THROWS_WITH(on_ranks("x=2", sizes(), at_stage_3), ContainsSubstring("tgraph::weights_for"));
}

TEST_CASE("the gradient buffer has the order in which the backward pass finishes") {
  Run run(adamw);
  auto& bound = tg::detail::as_bound(tg::detail::BoundAccess::of(run.trainer));
  std::vector<std::string> order;
  for (const auto& entry : bound.updater().state().gradients().layout.entries()) {
    const std::string& name = bound.weights().names[static_cast<std::size_t>(entry.parameter)];
    if (name != "unused") order.push_back(name);
    CHECK(entry.offset % 16 == 0);
  }
  CHECK(order == std::vector<std::string>{"head", "blocks.down", "blocks.bias", "blocks.up", "blocks.down",
                                          "blocks.bias", "blocks.up", "table"});
  for (const auto& slot : bound.updater().state().gradients().layout.slots()) {
    if (slot.layers == 1) CHECK(slot.strides[0] < 0);  // the last layer comes first
  }
}

}  // namespace
