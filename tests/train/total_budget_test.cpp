// A trainer under a total budget: what it holds, what it refuses, and which promises it keeps.
#include <catch2/generators/catch_generators.hpp>
#include <memory_resource>
#include <stop_token>

#include "support/heap.hpp"
#include "support/small_model.hpp"

namespace {

using namespace small_model;
using tg::DType;

tg::Options tight(tg::Options options = {}) {
  options.sizes = sizes(24, 40);
  options.total_budget = tg::Budget::least();
  return options;
}

Batch with_target(double target) {
  Batch rows = batch(0);
  rows.targets.values().back() = target;
  return rows;
}

struct Counting : std::pmr::memory_resource {
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    bytes += static_cast<Index>(size);
    return std::pmr::new_delete_resource()->allocate(size, alignment);
  }
  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
    std::pmr::new_delete_resource()->deallocate(block, size, alignment);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
  Index bytes = 0;
};

TEST_CASE("a trainer takes what its plan says, and no more than its total") {
  const tg::Optimizer optimizer = GENERATE(tg::Optimizer(adamw), tg::Optimizer(tg::AdamW8{}));
  tg::Options options = tight({.dtype = GENERATE(DType::f32, DType::bf16)});
  const Index least = tg::plan_for<loss>(optimizer, options).total_bytes;
  Counting memory;
  options.memory = &memory;
  options.total_budget = tg::Budget::bytes(least);
  Run run(optimizer, options);
  CHECK(run.trainer.plan().updates_early);
  CHECK(memory.bytes == least);
  const Batch rows = batch(0);
  run.step(rows);
  CHECK(support::heap_use_of([&] { run.step(rows); }).calls == 0);
}

TEST_CASE("a total that is too small is refused with the least, its parts and what rounding would reach") {
  tg::Options options = tight();
  const tg::Plan smallest = tg::plan_for<loss>(adamw, options);
  options.total_budget = tg::Budget::bytes(smallest.total_bytes - 1);
  CHECK_THROWS_WITH(tg::plan_for<loss>(adamw, options),
                    ContainsSubstring("total_budget") &&
                        ContainsSubstring(std::to_string(smallest.total_bytes)) &&
                        ContainsSubstring("optimizer") && ContainsSubstring("bf16 and AdamW8"));
  REQUIRE(smallest.roundings.size() == 3);
  for (const tg::Rounding& way : smallest.roundings) {
    const tg::Optimizer optimizer = way.adamw8 ? tg::Optimizer(tg::AdamW8{}) : adamw;
    CHECK(tg::plan_for<loss>(optimizer, tight({.dtype = way.dtype})).total_bytes == way.least_bytes);
  }
  options.total_budget = tg::Budget::bytes(100);
  CHECK_THROWS_WITH(tg::weights_for<loss>(options), ContainsSubstring("the weights alone"));
}

TEST_CASE("a total that has room for everything changes no plan") {
  const tg::Plan free = tg::plan_for<loss>(adamw, {.sizes = sizes()});
  CHECK(free.total_bytes ==
        free.weight_bytes + free.gradient_bytes + free.optimizer_bytes + free.activation_bytes);
  CHECK(tg::plan_for<loss>(adamw, {.sizes = sizes(), .total_budget = tg::Budget::bytes(free.total_bytes)})
            .summary == free.summary);
}

TEST_CASE("what needs stored gradients names total_budget, and keep_gradients keeps them") {
  const Batch rows = batch(0);
  Run early(adamw, tight()), kept(adamw, tight({.keep_gradients = true}));
  CHECK_THROWS_WITH(early.trainer.accumulate(rows.ids, rows.targets), ContainsSubstring("total_budget"));
  const double first = early.trainer.accumulate(rows.ids, rows.targets, 0);
  CHECK(early.step(rows).loss == first);
  CHECK_THROWS_WITH(early.trainer.gradient("blocks.up"), ContainsSubstring("total_budget"));
  CHECK(!kept.trainer.plan().updates_early);
  kept.trainer.accumulate(rows.ids, rows.targets);
  kept.step(rows);
  CHECK(kept.trainer.gradient("blocks.up").count() == 2 * 24 * 40);
}

TEST_CASE("with early updates, a bad step, a bad index and a stop still change nothing") {
  const bool one_pass = GENERATE(false, true);
  const auto gaps = on_ranks(GENERATE("x=1", "x=2,y=2"), sizes(), [&](tg::Options options, int /*rank*/) {
    options = tight(options);
    options.zero = 1;
    options.one_pass = one_pass;
    Run run(adamw, options), undisturbed(adamw, options);
    const Numbers before = run.masters();
    bool holds = run.trainer.plan().updates_early && run.step(with_target(std::nan(""))).skipped;
    // The loss is finite in f64, and only its gradient overflows f32.
    if (!one_pass) holds = run.step(with_target(1e100)).skipped && holds;
    Batch bad = batch(0);
    bad.ids.values().back() = 99;
    try {
      run.step(bad);
      holds = false;
    } catch (const tg::Error&) {
      holds = run.masters() == before && holds;
    }
    std::stop_source stop;
    stop.request_stop();
    try {
      const Batch rows = batch(0);
      run.trainer.step(rows.ids, rows.targets, stop.get_token());
      holds = false;
    } catch (const tg::Cancelled&) {
      holds = run.steps(0, 2) == undisturbed.steps(0, 2) && holds;
    }
    return run.masters() == undisturbed.masters() && holds ? 1 : 0;
  });
  CHECK(std::ranges::count(gaps, 1) == std::ssize(gaps));
}

TEST_CASE("one pass takes no gradient that is not finite, and refuses what needs the norm") {
  Run run(adamw, tight({.one_pass = true}));
  CHECK(run.step(with_target(1e100)).skipped);
  CHECK(std::ranges::all_of(run.masters(), [](double value) { return std::isfinite(value); }));
  CHECK_THROWS_WITH(Run(adamw, tight({.clip = 1, .one_pass = true})), ContainsSubstring("clip"));
  CHECK_THROWS_WITH(Run(adamw, tight({.dtype = DType::f16, .one_pass = true})), ContainsSubstring("f16"));
}

}  // namespace
