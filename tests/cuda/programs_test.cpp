// Whole programs on a device against the same programs on the CPU.
#include <tgraph/io/checkpoint.hpp>

#include "devices.hpp"
#include "models.hpp"
#include "support/files.hpp"
#include "support/random_graph.hpp"

namespace {

using namespace conformance;
using support::difference, support::rounding;
using tg::DType, tg::detail::build_graph, tg::detail::dense_view, tg::detail::Graph, tg::detail::RawView;
using tg::test::error_of;

/// A few steps of f32 sums in another order stay below this.
constexpr double f32_rounding = 2e-6;

/// Its epsilon keeps a gradient near 0 from magnifying roundings.
constexpr tg::AdamW adamw{.lr = 0.01, .eps = 1e-2, .weight_decay = 0.1};

double gap(const Numbers& found, const Numbers& expected) { return difference({expected}, {found}); }

DEVICE_CASE(random_graphs, "random graphs and their gradients, with and without a budget") {
  const auto gpu = device.open();
  int chunked = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const Graph graph = support::random_graph(seed, {.dropout = true});
    const support::Outputs expected = support::run(graph);
    tg::Plan plain, plan;
    REQUIRE(difference(support::run(graph, {.accelerator = gpu}, &plain), expected) < rounding);
    const std::string refusal =
        error_of([&] { support::run(graph, {.budget = tg::Budget::bytes(1), .accelerator = gpu}); });
    REQUIRE_THAT(refusal, ContainsSubstring("is too small"));
    const Index least = std::stoll(refusal.substr(refusal.find('(') + 1));
    const tg::Options tight{.budget = tg::Budget::bytes(least), .accelerator = gpu};
    REQUIRE(difference(support::run(graph, tight, &plan), expected) < rounding);
    REQUIRE(plan.activation_bytes <= least);
    chunked += int{least < plain.activation_bytes};
  }
  CHECK(chunked > 30);
}

DEVICE_CASE(everyday_ops, "the composed ops run, but for the gradient of attention's bias") {
  const auto gpu = device.open();
  int refused = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const Graph graph = support::random_graph(seed, {.gradients = seed % 3 != 0, .everyday = 50});
    support::Outputs found;
    const std::string refusal = error_of([&] { found = support::run(graph, {.accelerator = gpu}); });
    if (refusal.empty()) {
      REQUIRE(difference(found, support::run(graph)) < rounding);
    } else {
      REQUIRE_THAT(refusal, ContainsSubstring("the gradient of attention's bias has no CUDA kernel"));
      ++refused;
    }
  }
  CHECK((refused > 0 && refused < 20));
}

DEVICE_CASE(random_meshes, "random graphs on ranks that share the device") {
  const auto gpu = device.open();
  int sharded = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const Graph graph =
        support::random_graph(seed, {.dropout = true, .axes = 1 + static_cast<int>(seed % 2)});
    if (graph.axes.empty()) continue;
    const support::Outputs expected = support::run(graph);
    const auto on_device = [&](tg::Options options, int /*rank*/) {
      options.accelerator = gpu;
      return difference(support::run(graph, options), expected);
    };
    REQUIRE(std::ranges::max(on_ranks(seed % 2 == 0 ? "x=3" : "x=2,y=2", {}, on_device)) < rounding);
    ++sharded;
  }
  CHECK(sharded > 50);
}

DEVICE_CASE(random_training, "random graphs train, with micro-batches and at every ZeRO stage") {
  const auto gpu = device.open();
  for (unsigned seed = 0; seed < 48; ++seed) {
    CAPTURE(seed);
    Graph graph = support::random_training_graph(seed, {.dropout = true, .axes = 1});
    if (graph.axes.empty()) tg::detail::mesh_in(graph, {{"x"}});
    // LAMB takes only weights that decay, since it would scale a direction of mere rounding up.
    std::vector<std::string> matrices;
    for (const auto& parameter : graph.parameters) {
      if (parameter.shape.size() - parameter.stacks.size() == 2)
        matrices.push_back(tg::detail::path_text(parameter.path));
    }
    const auto optimizer = tg::Optimizer(tg::Momentum{.lr = 0.05, .weight_decay = 0.1})
                               .with(matrices, tg::Lamb{.lr = 0.05, .eps = 0.1, .weight_decay = 0.1});
    const std::vector batches = {1, 2, 2, 1, 2};
    const support::Trained expected = support::train(graph, optimizer, {.clip = 2}, batches);
    const auto on_device = [&](tg::Options options, int /*rank*/) {
      options.accelerator = gpu;
      options.clip = 2;
      options.zero = static_cast<int>(seed % 4);
      options.fuse_optimizer = seed % 5 != 0;
      const support::Trained found = support::train(graph, optimizer, options, batches);
      return std::max(difference(found.results, expected.results),
                      difference(found.weights, expected.weights));
    };
    REQUIRE(std::ranges::max(on_ranks(tg::detail::text("x=", 1 + seed % 3), {}, on_device)) < rounding);
  }
}

using Matrix = Value<f32, Row, Column>;
constexpr Matrix softmax(Matrix x) { return tg::softmax<Column>(x); }
constexpr Matrix layer_norm(Matrix x, Value<f32, Column> gain, Value<f32, Column> bias) {
  return tg::layer_norm<Column>(x, gain, bias);
}
constexpr Value<f32> cross_entropy(Matrix x, Value<i64, Row> labels) {
  return tg::cross_entropy<Column>(x, labels);
}

DEVICE_CASE(grouped_layers, "softmax, layer norm and cross entropy run as groups") {
  constexpr Index rows = 70, columns = 300;
  auto x = sample<f32, Row, Column>({rows, columns});
  auto gain = sample<f32, Column>({columns}, 1);
  std::vector<i64> labels(rows);
  std::iota(labels.begin(), labels.end(), 0);
  const RawView matrix = dense_view(x.values().data(), DType::f32, {rows, columns});
  const RawView vector = dense_view(gain.values().data(), DType::f32, {columns});
  const auto check = [&](const Graph& graph, const std::vector<RawView>& inputs, int groups,
                         int most_launches) {
    const auto result = [&](const std::shared_ptr<tg::Accelerator>& on) {
      Run run(graph, nullptr, {.sizes = {tg::size<Row>(rows), tg::size<Column>(columns)}, .accelerator = on});
      run.bound.run(inputs);
      const RawView view = run.bound.result(0);
      return Numbers(reinterpret_cast<f32*>(view.data), reinterpret_cast<f32*>(view.data) + view.count());
    };
    CHECK(gap(result(device.open()), result(nullptr)) < f32_rounding);
    if (auto* counts = device.counts()) {
      CHECK(counts->groups.exchange(0) >= groups);
      CHECK(counts->launches.exchange(0) <= most_launches);
    }
  };
  // Alone, their ops take 5, 13 and 19 launches.
  check(build_graph<softmax>(false), {matrix}, 1, 1);
  check(build_graph<layer_norm>(false), {matrix, vector, vector}, 1, 4);
  check(build_graph<cross_entropy>(false), {matrix, dense_view(labels.data(), DType::i64, {rows})}, 1, 13);
}

DEVICE_CASE(language_model, "a language model trains as on the CPU, alone, on ranks and under a budget") {
  const auto gpu = device.open();
  const Numbers expected = LanguageRun(adamw, {.sizes = language_sizes(), .clip = 1}).steps(0, 4);
  for (const auto& [mesh, zero, percent] :
       {std::tuple{"x=1", 0, 0}, {"x=1", 0, 50}, {"x=2", 0, 0}, {"x=4", 3, 0}}) {
    CAPTURE(mesh, zero, percent);
    const auto trained = [&](tg::Options options, int /*rank*/) {
      options.accelerator = gpu;
      options.clip = 1;
      options.zero = zero;
      if (percent > 0) options.budget = tg::Budget::percent(percent);
      return LanguageRun(adamw, options).steps(0, 4);
    };
    for (const Numbers& found : on_ranks(mesh, language_sizes(), trained))
      CHECK(gap(found, expected) < f32_rounding);
  }
}

DEVICE_CASE(repeatable, "two runs give the same bits") {
  const tg::Options options{.sizes = language_sizes(), .accelerator = device.open()};
  CHECK((LanguageRun(adamw, options).steps(0, 3) == LanguageRun(adamw, options).steps(0, 3)));
}

DEVICE_CASE(replays,
            "a step waits once, and from its third run is replayed with fresh rates, masks and inputs") {
  LanguageRun cpu(adamw, {.sizes = language_sizes()});
  LanguageRun gpu(adamw, {.sizes = language_sizes(), .accelerator = device.open()});
  // Another length is another kind of run, and so is a micro-batch.
  std::map<std::tuple<Index, bool, bool>, int> seen;
  bool adds = false;
  for (Index number = 0; number < 14; ++number) {
    CAPTURE(number);
    const Index rows = number < 8 && number % 2 == 1 ? 9 : 35;
    const bool is_last = number < 8 || number % 2 == 1;
    for (LanguageRun* run : {&cpu, &gpu})
      run->bound.rules().optimizer().scale_rates(1 / static_cast<double>(1 + number));
    SimulationCounts* const counts = device.counts();
    if (counts != nullptr) counts->waits = counts->launches = counts->recordings = counts->replays = 0;
    const tg::StepResult found = gpu.step(number, rows, is_last), expected = cpu.step(number, rows, is_last);
    CHECK(gap({found.loss, found.grad_norm}, {expected.loss, expected.grad_norm}) < f32_rounding);
    const int time = ++seen[{rows, is_last, std::exchange(adds, !is_last)}];
    if (counts == nullptr) continue;
    CHECK(counts->waits == 1);
    CHECK(counts->recordings == int{time == 2});
    CHECK(counts->replays == int{time >= 2});
    CHECK((counts->launches == 0) == (time >= 3));
  }
  CHECK(gap(gpu.masters(), cpu.masters()) < f32_rounding);
}

DEVICE_CASE(rules, "every update rule and a user's own, with clipping, accumulation and 16-bit weights") {
  const auto gpu = device.open();
  const tg::Optimizer optimizers[] = {tg::Sgd{.lr = 0.1, .weight_decay = 0.1},
                                      tg::Momentum{.lr = 0.1, .weight_decay = 0.1},
                                      tg::Momentum{.lr = 0.1, .nesterov = true},
                                      tg::Adam{.lr = 0.1, .eps = 1e-2, .weight_decay = 0.1},
                                      adamw,
                                      tg::AmsGrad{.lr = 0.1, .beta2 = 0.5, .eps = 1e-2},
                                      tg::RmsProp{.eps = 1e-2, .weight_decay = 0.1},
                                      tg::Adagrad{.lr_decay = 0.5, .eps = 1e-2},
                                      tg::Lion{.lr = 0.01, .weight_decay = 0.1},
                                      tg::Lamb{.lr = 0.1, .eps = 1e-2},
                                      support::Damped{},
                                      tg::Optimizer(adamw).with({"vector"}, support::Damped{})};
  for (const tg::Optimizer& optimizer : optimizers) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      CAPTURE(&optimizer - optimizers, tg::detail::name_of(dtype));
      PlaneRun found(optimizer, {.accelerator = gpu, .dtype = dtype, .clip = 50});
      PlaneRun expected(optimizer, {.dtype = dtype, .clip = 50});
      for (int number = 0; number < 5; ++number) {
        const bool is_last = number != 2;
        CHECK(gap({found.step(number, 1, is_last).grad_norm}, {expected.step(number, 1, is_last).grad_norm}) <
              f32_rounding);
      }
      Numbers masters = found.masters();
      CHECK(gap(masters, expected.masters()) < f32_rounding);
      for (double& master : std::span(masters).first((PlaneRun::rows + 1) * PlaneRun::columns))
        master = dtype == DType::f32 ? master : double{tg::bf16(static_cast<f32>(master))};
      CHECK(gap(found.stored(), masters) == 0);
    }
  }
}

DEVICE_CASE(outside_changes, "a 16-bit weight that is set from outside replaces its master") {
  PlaneRun run(tg::Sgd{.lr = 0x1p-12}, {.accelerator = device.open(), .dtype = DType::bf16});
  const int vector = run.weights->find("vector");
  const auto master = [&] {
    return tg::ParameterView<f32>(run.bound.updater().master(vector), "").values().back();
  };
  for (const f32 value : {2.0F, 4.0F, 8.0F}) {
    tg::ParameterView<f32>(run.weights->piece(vector), "").fill(value);
    if (value == 4) CHECK(master() == 4);
    run.step(0);
    CHECK(master() == value - 0x1p-12F);
  }
}

DEVICE_CASE(skipped_steps,
            "a gradient that is not finite skips the step, replayed or not, and leaves no trace") {
  const auto optimizer = tg::Optimizer(adamw).with({"matrix"}, tg::Lamb{});
  const tg::Options options{.accelerator = device.open()};
  PlaneRun run(optimizer, options), plain(optimizer, options);
  for (int number = 0; number < 3; ++number) {
    CHECK(run.step(7, static_cast<f32>(number == 1 ? not_a_number : infinity)).skipped);
    CHECK_FALSE(run.step(number).skipped);
    plain.step(number);
  }
  CHECK(gap(run.masters(), plain.masters()) == 0);
}

DEVICE_CASE(empty_batches, "a batch with no labels or no weight leaves no trace, replayed or not") {
  const auto optimizer = tg::Optimizer(adamw).with({"table"}, tg::Lamb{.eps = 1e-2});
  LanguageRun run(optimizer, {.sizes = language_sizes(), .accelerator = device.open()});
  LanguageRun plain(optimizer, {.sizes = language_sizes()});
  for (int number = 0; number < 6; ++number) {
    const double weight = number % 2;
    CHECK(run.step_unlabelled(weight).skipped);
    run.step_unlabelled(weight, false);
    run.step(number, 9, false);
    const tg::StepResult found = run.step_unlabelled(weight), expected = plain.step(number, 9);
    CHECK(gap({found.loss, found.grad_norm}, {expected.loss, expected.grad_norm}) < f32_rounding);
  }
  CHECK(gap(run.masters(), plain.masters()) < f32_rounding);
}

constexpr Value<f64> shifted(Slopes w, Value<f64> shift) { return tg::sum(w.wide) + shift; }

DEVICE_CASE(infinite_losses, "a loss that is not finite skips its step, unless its weight is 0") {
  const tg::Optimizer sgd = tg::Sgd{.lr = 1};
  Run run(build_graph<shifted>(true), &sgd,
          {.sizes = {tg::size<Row>(1), tg::size<Column>(1)}, .accelerator = device.open()});
  const auto train = [&](double shift, double weight, bool is_last) {
    const RawView input = dense_view(&shift, DType::f64, {});
    return run.bound.train({&input, 1}, weight, is_last);
  };
  Numbers expected = run.masters();
  for (const double bad : {infinity, not_a_number, -infinity}) {
    CHECK(train(bad, 1, true).skipped);
    train(bad, 1, false);
    CHECK(train(0, 1, true).skipped);
    train(0, 1, false);
    CHECK_FALSE(train(bad, 0, true).skipped);
    expected.back() -= 1;
    CHECK(run.masters() == expected);
  }
}

DEVICE_CASE(loss_scale, "in f16 the loss scale falls until the gradients fit") {
  PlaneRun found(adamw, {.accelerator = device.open(Products::f16), .dtype = DType::f16});
  PlaneRun expected(adamw, {.dtype = DType::f16});
  for (int number = 0; number < 6; ++number) {
    for (PlaneRun* run : {&found, &expected}) {
      // It overflows f32 at a scale of 2^13 or more.
      CHECK(run->step(number, 0x1p115F).skipped == (number < 4));
      CHECK(run->bound.updater().progress().loss_scale == std::ldexp(1, 15 - std::min(number, 3)));
    }
  }
  CHECK(gap(found.masters(), expected.masters()) < f32_rounding);
}

DEVICE_CASE(narrow_training,
            "with 16-bit storage and products, a step is within their rounding of the CPU's") {
  for (const auto& [dtype, products, epsilon] :
       {std::tuple{DType::bf16, Products::bf16, 0x1p-8}, {DType::f16, Products::f16, 0x1p-11}}) {
    CAPTURE(tg::detail::name_of(dtype));
    LanguageRun found(adamw,
                      {.sizes = language_sizes(), .accelerator = device.open(products), .dtype = dtype});
    LanguageRun expected(adamw, {.sizes = language_sizes(), .dtype = dtype});
    for (LanguageRun* run : {&found, &expected})
      run->bound.updater().resume({.missed = run->bound.updater().progress().missed, .loss_scale = 256});
    CHECK(gap(found.steps(0, 3), expected.steps(0, 3)) < epsilon);
  }
}

DEVICE_CASE(checkpoints, "a checkpoint goes from the CPU to the device and back") {
  const tg::test::ScratchFolder folder;
  const tg::Options on_cpu{.sizes = language_sizes()},
      on_device{.sizes = language_sizes(), .accelerator = device.open()};
  LanguageRun whole(adamw, on_cpu);
  for (Index first = 0; first < 9; first += 3) {
    CAPTURE(first);
    LanguageRun part(adamw, first == 3 ? on_device : on_cpu);
    // After a recording, which loading must not leave stale.
    part.steps(20, 22);
    if (first == 0) tg::detail::CheckpointWriter(tg::detail::state_of(whole.bound)).save(folder.path(), {});
    tg::detail::load_bound(folder.path(), part.bound);
    CHECK(gap(part.steps(first, first + 3), whole.steps(first, first + 3)) < f32_rounding);
    tg::detail::CheckpointWriter(tg::detail::state_of(part.bound)).save(folder.path(), {});
  }
}

DEVICE_CASE(bad_index, "a bad index on one rank throws on all, and leaves their weights and state alone") {
  const auto gpu = device.open();
  const auto attempt = [&](tg::Options options, int /*rank*/) {
    options.accelerator = gpu;
    options.zero = 1;
    LanguageRun run(adamw, options), plain(adamw, options);
    std::vector<std::string> messages;
    for (Index number = 0; number < 2; ++number) {
      messages.push_back(error_of([&] { run.step(number, 35, true, 11); }));
      run.step(number);
      plain.step(number);
    }
    return std::pair(messages, gap(run.stored(), plain.stored()));
  };
  for (const char* mesh : {"x=1", "x=3"}) {
    for (const auto& [messages, apart] : on_ranks(mesh, language_sizes(), attempt)) {
      for (const std::string& message : messages)
        CHECK_THAT(message, ContainsSubstring("the index 11 is out of range for a dimension of size 11"));
      CHECK(apart == 0);
    }
  }
}

TEST_CASE("a launch that fails on one rank throws on all, and leaves their weights alone", "[simulated]") {
  const TestDevice device(true);
  const auto gpu = device.open();
  const auto attempt = [&](tg::Options options, int rank) {
    options.accelerator = gpu;
    LanguageRun run(adamw, options), plain(adamw, options);
    run.step(0);
    if (rank == 0) device.counts()->gemm_fails = true;
    const std::string message = error_of([&] { run.step(1); });
    plain.step(0);
    return std::pair(message, gap(run.steps(1, 3), plain.steps(1, 3)));
  };
  for (const char* mesh : {"x=1", "x=2"}) {
    for (const auto& [message, apart] : on_ranks(mesh, language_sizes(), attempt)) {
      CHECK(message == "cuBLAS failed.");
      CHECK(apart == 0);
    }
  }
}

DEVICE_CASE(wide_heads, "bind refuses a head of more than 128 features, on every rank") {
  const auto gpu = device.open();
  const auto attempt = [&](tg::Options options, int /*rank*/) {
    options.accelerator = gpu;
    return error_of([&] { return LanguageRun(adamw, options); });
  };
  for (const std::string& message : on_ranks("x=2", language_sizes(129), attempt))
    CHECK_THAT(message, ContainsSubstring("129 features") && ContainsSubstring("at most 128"));
}

DEVICE_CASE(no_memory, "too little memory is an error that names its use, and the device works on") {
  const auto gpu = device.open();
  const tg::Options huge{.sizes = {tg::size<Row>(1 << 20), tg::size<Column>(1 << 20)}, .accelerator = gpu};
  CHECK_THAT(error_of([&] { tg::detail::make_weights(build_graph<plane>(true), huge); }),
             ContainsSubstring("could not allocate") && ContainsSubstring("the weights"));
  CHECK_THAT(error_of([&] { return Run(build_graph<softmax>(false), nullptr, huge); }),
             ContainsSubstring("could not allocate") && ContainsSubstring("the activations"));
  CHECK(std::isfinite(PlaneRun(adamw, {.accelerator = gpu}).step(0).loss));
}

struct Unlisted : tg::Sgd {};

struct Twice {
  static constexpr std::string_view name = "twice";
  static constexpr auto apply(auto x) { return x + x; }
};
constexpr Matrix twice(Matrix x) { return tg::call<tg::Pointwise<Twice>>(x); }

DEVICE_CASE(no_kernel, "bind refuses an op or a rule with no CUDA kernel") {
  const tg::Options options{.sizes = {tg::size<Row>(2), tg::size<Column>(2)}, .accelerator = device.open()};
  CHECK_ERROR(Run(build_graph<twice>(false), nullptr, options), "no kernel fits twice of f32 on cuda");
  CHECK_ERROR(PlaneRun(Unlisted{}, options), "an update rule has no CUDA kernel");
}

DEVICE_CASE(eager_calls, "eager calls refuse an accelerator, instead of running on the CPU") {
  const tg::Options options{.accelerator = device.open()};
  CHECK_ERROR(tg::Eager(options), "take no accelerator");
  CHECK_ERROR(tg::OpObject<Length>(tg::Device::cpu, {}, options), "take no accelerator");
}

DEVICE_CASE(other_device, "bind refuses weights that are on another device") {
  const Graph graph = build_graph<plane>(false);
  const auto gpu = device.open();
  const auto on = [](const std::shared_ptr<tg::Accelerator>& accelerator) {
    return tg::Options{.sizes = {tg::size<Row>(2), tg::size<Column>(2)}, .accelerator = accelerator};
  };
  for (const auto& [made, bound] :
       {std::pair{on(nullptr), on(gpu)}, {on(gpu), on(nullptr)}, {on(gpu), on(device.open())}}) {
    CHECK_ERROR(tg::detail::Bound(graph, tg::detail::cpu::all_kernels(),
                                  tg::detail::make_weights(graph, made), bound),
                "the weights are on another device");
  }
}

}  // namespace
