// A program as a guest: on the caller's threads, in its memory, and under its control.
// `scripts/check-threads` runs these under ThreadSanitizer.
#include <sensor/pool.hpp>
#include <tgraph/host/erase.hpp>
#include <thread>

#include "support/files.hpp"
#include "support/heap.hpp"
#include "support/locks.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Tap : tg::Dim<"tap", 3> {};
struct In : tg::Dim<"in", 8> {};
struct Feature : tg::Dim<"feature", 64> {};
struct Unit : tg::Dim<"unit", 16> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Tap, In, Feature>, filter), (tg::Gru<Feature, Unit>, gru));
};
using Signal = Value<f32, Row, Column, In>;

constexpr Value<f32, Row, Unit> encode(const Net& w, Signal x) {
  x = tg::shard_tensor<Line, S<Row>>(x);
  const auto features = tg::tanh(tg::conv<In>(x, w.filter, tg::Window<tg::Slide<Column, Tap>>{.padding = 1}));
  return tg::gru<Column>(w.gru, features, tg::full<f32, Row, Unit>(x, 0)).first;
}
constexpr Value<f32> loss(const Net& w, Signal x) { return tg::mean(tg::exp(encode(w, x))); }

constexpr Value<f32> unchanged(Value<f32> x) { return x; }

const tg::Sizes bound = {tg::size<Row>(48), tg::size<Column>(40)};
const auto signal = sample<f32, Row, Column, In>({48, 40, 8});

tg::Weights<Net> random_weights(const tg::Options& options = {}) {
  auto weights = tg::weights_for<loss>(options);
  weights.randomize(1, 0.2);
  return weights;
}

std::vector<f32> all_of(const tg::Weights<Net>& weights) {
  std::vector<f32> all;
  for (const std::string& name : weights.names())
    std::ranges::copy(weights.at(name).values(), std::back_inserter(all));
  return all;
}

std::vector<f32> after_a_step(tg::Options options) {
  options.sizes = bound;
  auto weights = random_weights(options);
  tg::bind<loss>(weights, tg::AdamW{}, options).step(signal);
  return all_of(weights);
}

/// Runs the jobs on the calling thread, the last one first.
struct Backwards : tg::ThreadPool {
  [[nodiscard]] int threads() const override { return 3; }
  void run(int count, Job job, void* context) override {
    ++calls;
    while (count > 0) job(context, --count);
  }
  int calls = 0;
};

TEST_CASE("kernels run on the caller's pool, with the bits of one thread") {
  const std::vector<f32> expected = after_a_step({.threads = 1});
  sensor::Pool pool(3);
  Backwards serial;
  CHECK(after_a_step({.pool = &pool}) == expected);
  CHECK(after_a_step({.pool = &serial}) == expected);
  CHECK(serial.calls > 0);
}

TEST_CASE("an op object runs on the caller's pool") {
  Backwards serial;
  tg::OpObject<tg::Function<std::plus{}>> add(tg::Device::cpu, {}, {.pool = &serial});
  const auto x = sample<f32, Row>({1 << 20});
  const auto doubled = add(x, x);
  CHECK(doubled.values().back() == 2 * x.values().back());
  CHECK(serial.calls > 0);
}

TEST_CASE("tensors lie in the caller's memory, which the plan sizes", "[counts]") {
  const tg::Plan plan = tg::plan_for<loss>(tg::AdamW{}, {.sizes = bound, .threads = 1});
  std::vector<std::byte> block(static_cast<std::size_t>(plan.activation_bytes + plan.state_bytes + 1024),
                               std::byte{0xFF});
  const auto in_block = [&](std::size_t bytes) {
    std::pmr::monotonic_buffer_resource memory(block.data(), bytes, std::pmr::null_memory_resource());
    return after_a_step({.threads = 1, .memory = &memory});
  };
  std::vector<f32> found;
  CHECK(support::heap_use_of([&] { found = in_block(block.size()); }).aligned_bytes == 0);
  CHECK(found == after_a_step({.threads = 1}));
  CHECK_THROWS_WITH(in_block(block.size() - 2048),
                    ContainsSubstring("memory has no room for the optimizer's state"));
  CHECK_THROWS_WITH(in_block(1000), ContainsSubstring("no room for the weights"));
}

TEST_CASE("many threads infer at once on one copy of the weights, from a file or from bytes") {
  const tg::test::ScratchFolder folder;
  const auto original = random_weights();
  tg::save_weights(original, folder / "net");
  const std::string bytes = folder.contents().at("net");
  const Numbers expected = numbers(tg::bind<encode>(original, {.sizes = bound, .threads = 1})(signal));
  for (const bool from_file : {true, false}) {
    tg::Weights<Net> weights;
    tg::load_weights(weights, from_file ? tg::SafetensorsFile(folder / "net")
                                        : tg::SafetensorsFile(std::as_bytes(std::span(bytes))));
    std::vector<Numbers> found(4);
    std::vector<std::jthread> threads;
    threads.reserve(found.size());
    for (Numbers& own : found) {
      threads.emplace_back([&] {
        auto program = tg::bind<encode>(weights, {.sizes = bound, .threads = 1});
        for (int i = 0; i < 3; ++i) own = numbers(program(signal));
      });
    }
    threads.clear();
    for (const Numbers& own : found) CHECK(own == expected);
  }
  CHECK_THROWS_WITH(tg::SafetensorsFile(std::as_bytes(std::span(bytes)).first(2000)),
                    ContainsSubstring("the bytes in memory: it is truncated"));
}

TEST_CASE("weights stay as they were if a file does not fit them") {
  const tg::test::ScratchFolder folder;
  auto weights = random_weights();
  const auto refusal = [&](const std::string& odd, const std::vector<Index>& shape) {
    tg::SafetensorsWriter writer;
    const auto add = [&](const std::string& name, const std::vector<Index>& sizes) {
      writer.add<f32>(name, sizes,
                      std::vector<f32>(static_cast<std::size_t>(*tg::detail::element_count(sizes))));
    };
    for (const std::string& name : weights.names()) {
      if (name != odd) add(name, weights.at(name).sizes());
    }
    if (!shape.empty()) add(odd, shape);
    writer.save(folder / "net");
    tg::load_weights(weights, tg::SafetensorsFile(folder / "net"));
  };
  CHECK_THROWS_WITH(refusal("gru.bias_hh", {}), ContainsSubstring("no tensor 'gru.bias_hh'"));
  CHECK_THROWS_WITH(refusal("gru.bias_hh", {48}),
                    ContainsSubstring("has the shape [48], but the parameter has [3,16]"));
  CHECK_THROWS_WITH(refusal("spare", {1}), ContainsSubstring("the model has no parameter 'spare'"));
  CHECK(all_of(weights) == all_of(random_weights()));
}

TEST_CASE("on one thread, no run up to the bound allocates or locks, not even the first", "[counts]") {
  auto weights = random_weights();
  const tg::Options options{.sizes = bound, .budget = tg::Budget::percent(60), .threads = 1};
  auto program = tg::bind<encode>(weights, {.sizes = bound, .threads = 1});
  auto trainer = tg::bind<loss>(weights, tg::AdamW{}, options);
  const tg::AnyModel model = tg::erase<encode>();
  auto erased = model.bind(model.weights(), {.sizes = bound, .threads = 1});
  const std::stop_source source;
  const std::stop_token token = source.get_token();
  const auto locks = support::locks_taken();
  const auto heap = support::heap_use_of([&] {
    for (const auto& [rows, columns] : {std::pair<Index, Index>{48, 40}, {1, 1}, {7, 33}, {47, 2}}) {
      const auto values = signal.values().first(static_cast<std::size_t>(rows * columns * 8));
      program({{rows, columns, 8}, values}, token);
      trainer.step({{rows, columns, 8}, values}, token);
      erased({{{rows, columns, 8}, values}}, token);
    }
  });
  const auto during = support::locks_taken() - locks;
  CHECK(heap.calls == 0);
  CHECK(during == 0);
  std::mutex control;
  const auto before = support::locks_taken();
  const std::lock_guard held(control);
  CHECK(support::locks_taken() > before);
}

/// Stops at its question number `after`, and only then.
struct Countdown {
  [[nodiscard]] bool stop_requested() const { return asked++ == after; }
  Index after = -1;
  mutable std::atomic<Index> asked = 0;
};

TEST_CASE("a step that is cancelled at any point ends at once, and changes nothing") {
  sensor::Pool pool(2);
  auto weights = random_weights();
  auto trainer = tg::bind<loss>(weights, tg::AdamW{}, {.sizes = bound, .pool = &pool});
  auto twin = random_weights();
  const Countdown never;
  tg::bind<loss>(twin, tg::AdamW{}, {.sizes = bound, .pool = &pool}).step(signal, never);
  const std::vector<f32> before = all_of(weights);
  for (Index after = 0; after < never.asked - 40; after += 1 + after / 3) {
    CAPTURE(after);
    const Countdown stop{after};
    REQUIRE_THROWS_AS(trainer.step(signal, stop), tg::Cancelled);
    // Each kernel and each of its tasks asks, so few questions mean little work.
    REQUIRE(stop.asked < after + never.asked / 4);
    REQUIRE(all_of(weights) == before);
  }
  trainer.step(signal);
  CHECK(all_of(weights) == all_of(twin));
}

TEST_CASE("another thread can stop a run, and one rank's token stops them all") {
  const auto cancelled = on_ranks("x=2", bound, [](const tg::Options& options, int rank) {
    auto weights = random_weights(options);
    auto trainer = tg::bind<loss>(weights, tg::Sgd{}, options);
    std::stop_source source;
    const std::jthread other([&] { source.request_stop(); });
    const std::stop_token token = rank == 1 ? source.get_token() : std::stop_token();
    for (;;) {
      const std::vector<f32> before = all_of(weights);
      try {
        trainer.step(signal, token);
      } catch (const tg::Cancelled&) {
        return int{all_of(weights) == before};
      }
    }
  });
  CHECK(cancelled == std::vector{1, 1});
}

struct German : std::numpunct<char> {
  [[nodiscard]] char do_decimal_point() const override { return ','; }
  [[nodiscard]] char do_thousands_sep() const override { return '.'; }
  [[nodiscard]] std::string do_grouping() const override { return "\1"; }
};

TEST_CASE("the host's locale does not change what a plan says") {
  const auto said = [] { return tg::plan_for<loss>(tg::AdamW{}, {.sizes = bound, .threads = 1}).summary; };
  const std::string expected = said();
  const std::locale before = std::locale::global({std::locale::classic(), new German});
  const std::string found = said();
  std::locale::global(before);
  CHECK(found == expected);
}

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (Value<f32, Unit>, gain));
};
constexpr Value<f32, Unit> sharded_gain(Gain w) { return tg::shard_tensor<Line, S<Unit>>(w.gain); }

TEST_CASE("erased weights are saved whole from their shards") {
  const tg::test::ScratchFolder folder;
  const tg::AnyModel model = tg::erase<sharded_gain>();
  on_ranks("x=2", {}, [&](const tg::Options& options, int /*rank*/) {
    tg::AnyWeights weights = model.weights(options);
    weights.randomize(1, 1);
    weights.save(folder / "net", *options.communicator);
    return 0;
  });
  tg::AnyWeights loaded = model.weights(), expected = model.weights();
  loaded.load(folder / "net");
  expected.randomize(1, 1);
  CHECK(loaded.values("gain") == expected.values("gain"));
}

TEST_CASE("erased handles train and run as typed ones do, and check what types would") {
  const tg::AnyModel model = tg::erase<encode>();
  const tg::Options options{.sizes = bound, .threads = 1};
  tg::AnyWeights weights = model.weights();
  weights.randomize(1, 0.2);
  const tg::AnyView x({48, 40, 8}, signal.values());
  tg::erase<loss>(tg::AdamW{}).bind(weights, options).step({x});
  tg::Weights<Net> typed_weights;
  for (const std::string& name : weights.names()) typed_weights.at(name).assign(weights.values(name));
  CHECK(all_of(typed_weights) == after_a_step({.threads = 1}));

  tg::AnyProgram program = model.bind(weights, options);
  const auto results = program({x});
  REQUIRE(results.size() == 1);
  CHECK(std::ranges::equal(results[0].sizes(), std::array{48, 16}));
  CHECK(numbers(results[0]) == numbers(tg::bind<encode>(typed_weights, options)(signal)));
  CHECK(program.plan().activation_bytes == model.plan(options).activation_bytes);

  const std::vector<f64> doubles(8);
  CHECK_THROWS_WITH(program({x, x}), ContainsSubstring("takes 1 inputs, but was given 2"));
  CHECK_THROWS_WITH(program({{{1, 1, 8}, doubles}}),
                    ContainsSubstring("input 0 must be f32[row, column, in], but is f64"));
  CHECK_THROWS_WITH(program({{{48, 80, 4}, signal.values()}}),
                    ContainsSubstring("in has the size 8 in one place and 4"));
  CHECK_THROWS_WITH(program({{{24, 80, 8}, signal.values()}}),
                    ContainsSubstring("column has the size 80, but the program was bound for at most 40"));
  CHECK_THROWS_WITH(tg::AnyView({3, 3}, doubles), ContainsSubstring("9 elements was given 8 values"));
  CHECK_THROWS_WITH(x.values<i64>(), ContainsSubstring("holds f32, not i64"));
  CHECK_THROWS_WITH(model.bind(weights, options, "avx9"), ContainsSubstring("'avx9' is not one that both"));
  CHECK_THROWS_WITH(tg::erase<unchanged>().bind(weights), ContainsSubstring("a model with other parameters"));
}

}  // namespace
