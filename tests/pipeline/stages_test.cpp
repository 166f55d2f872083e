// A typed model in stages: its values, its memory, its checkpoints and its failures.
#include <stop_token>
#include <tgraph/io/checkpoint.hpp>

#include "support/files.hpp"
#include "support/heap.hpp"
#include "support/small_model.hpp"

using namespace small_model;
using Catch::Matchers::ContainsSubstring;

namespace {

constexpr Index layers = 5;

tg::Sizes deep_sizes() {
  return {tg::size<Row>(6), tg::size<Column>(5), tg::size<Depth>(7), tg::size<Flat>(3),
          tg::size<Layer>(layers)};
}

tg::Options deep(tg::Options options = {}) {
  options.sizes = deep_sizes();
  options.settings = {{"dropout", 0.25}};
  options.clip = 0.5;
  options.machines.flops = 1e3;  // so that it pays to put off products this small
  if (options.mesh.axes().contains("pp")) options.mesh = options.mesh.with_micro_batches(6);
  return options;
}

/// The losses of three steps, the second of a smaller batch, and then the masters.
Numbers trained(Run& run) {
  Numbers all = {run.step(batch(0)).loss, run.step(batch(6, 3)).loss, run.step(batch(12)).loss};
  std::ranges::copy(run.masters(), std::back_inserter(all));
  return all;
}

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (Value<f64, Column>, gain));
};
struct Teacher {
  BOOST_HANA_DEFINE_STRUCT(Teacher, (Value<f64, Column>, first), (tg::Stacked<Flat, Gain>, gains));
};

constexpr Value<f64> teach(Teacher w) {
  return tg::sum(
      tg::repeat(w.gains, w.first, [](Gain layer, Value<f64, Column> x) { return x * layer.gain; }));
}

constexpr Value<f64> distill(Teacher teacher, Net student, Value<i64, Row> ids, Value<f64, Row> targets) {
  return loss(student, ids, targets + teach(teacher));
}

/// What the layers keep is the same for all rows.
constexpr auto remember(Teacher w, Value<f64, Row, Column> x, Value<f64, Flat, Column>& kept) {
  const auto [last, next] =
      tg::repeat(w.gains, x, kept, [](Gain layer, Value<f64, Row, Column> h, Value<f64, Column> own) {
        return std::pair(h + own, own + layer.gain);
      });
  kept = next;
  return tg::sum(last);
}

}  // namespace

TEST_CASE("stages give one rank's results with a tied weight, dropout, clipping, other axes and ZeRO") {
  Run alone(adamw, deep());
  const Numbers expected = trained(alone);
  for (const char* mesh : {"pp=2", "pp=5", "pp=3,x=2", "pp=2,x=2,y=2"}) {
    for (int zero = 0; zero <= 3; ++zero) {
      CAPTURE(mesh, zero);
      for (const auto& [found, micro_batches, explanation] :
           on_ranks(mesh, {}, [&](tg::Options options, int /*rank*/) {
             options.zero = zero;
             Run run(adamw, deep(options));
             return std::tuple(trained(run), run.trainer.plan().micro_batches, run.trainer.explain());
           })) {
        CHECK_THAT(found, Near(expected, f32_rounding));
        CHECK_THAT(explanation, ContainsSubstring("while a stage would wait"));
        CHECK(micro_batches == 6 / (std::string(mesh).find('x') == std::string::npos ? 1 : 2));
      }
    }
  }
}

TEST_CASE("a stage holds only its own layers, wherever its ranks are, and its steps allocate nothing") {
  Run alone(adamw, deep());
  const Numbers expected = trained(alone);
  const auto all = on_ranks("pp=2,x=2", {}, [](tg::Options options, int /*rank*/) {
    options.mesh = options.mesh.with_stages({1, 4}).with_ranks("pp", {3, 0, 2, 1});
    Run run(adamw, deep(options));
    const Numbers values = trained(run);
    const Batch rows = batch(0);
    const auto calls = support::heap_use_of([&] { run.step(rows); }).calls;
    return std::tuple(values, run.weights.at("blocks.up").local_sizes()[0], calls);
  });
  for (int rank = 0; const auto& [values, held, calls] : all) {
    CHECK_THAT(values, Near(expected, f32_rounding));
    CHECK(held == (rank == 3 || rank == 0 ? 1 : 4));
    CHECK(calls == 0);
    ++rank;
  }
}

TEST_CASE("a pipeline's activations grow with its stages, and not with its micro-batches") {
  const auto plan = [](const char* mesh, Index micro_batches) {
    const tg::Sizes sizes = {tg::size<Row>(256 * micro_batches), tg::size<Column>(64), tg::size<Depth>(256),
                             tg::size<Flat>(3), tg::size<Layer>(8)};
    return tg::plan_for<loss>(
        adamw, {.sizes = sizes, .mesh = tg::MeshShape(mesh).with_micro_batches(micro_batches), .threads = 1});
  };
  CHECK(plan("pp=4", 32).activation_bytes < plan("pp=4", 4).activation_bytes * 11 / 10);
  // The stages are idle for a smaller part of a longer step.
  CHECK(plan("pp=4", 32).seconds < 7 * plan("pp=4", 4).seconds);
  CHECK_THAT(plan("pp=4", 32).summary, ContainsSubstring("pp=4 (layers 2+2+2+2, 32 micro-batches)"));
}

TEST_CASE("a program reads the weights that a pipeline trains, whole ones too") {
  Run alone(adamw, deep());
  const Batch rows = batch(0);
  const double expected = tg::bind<loss>(alone.weights, deep())(rows.ids, rows.targets)();
  for (const Numbers& found : on_ranks("pp=3", {}, [&](const tg::Options& options, int /*rank*/) {
         const Run run(adamw, deep(options));
         return Numbers{tg::bind<loss>(run.weights, deep(options))(rows.ids, rows.targets)(),
                        tg::bind<loss>(alone.weights, deep(options))(rows.ids, rows.targets)()};
       }))
    CHECK_THAT(found, Near({expected, expected}, f32_rounding));
}

TEST_CASE("joined weights keep their stages, which must cut one dimension alike") {
  const auto distilled = [](tg::Options options, const tg::MeshShape& of_teacher) {
    Run student(adamw, options);
    tg::Options own = options;
    own.mesh = of_teacher;
    own.settings = {};
    own.sizes = {tg::size<Column>(5), tg::size<Flat>(3)};
    if (of_teacher.axes().empty()) own.communicator = nullptr;
    auto teacher = tg::weights_for<teach>(own);
    for (const std::string& name : teacher.names()) teacher.at<f64>(name).fill(0.5);
    auto both = tg::join(teacher, student.weights);
    options.trainable = {"1"};
    options.mesh = tg::MeshShape(options.communicator == nullptr ? "" : "pp=2");
    auto trainer = tg::bind<distill>(both, adamw, options);
    const Batch rows = batch(0);
    return Numbers{trainer.step(rows.ids, rows.targets).loss, trainer.step(rows.ids, rows.targets).loss};
  };
  const tg::MeshShape two("pp=2");
  const auto in_stages = [&](const std::vector<Index>& stages, const tg::MeshShape& of_teacher) {
    return on_ranks("pp=2", {}, [&](tg::Options options, int /*rank*/) {
      options.mesh = two.with_stages(stages);
      options = deep(options);
      options.sizes = {tg::size<Row>(6), tg::size<Column>(5), tg::size<Depth>(7), tg::size<Flat>(3),
                       tg::size<Layer>(stages[0] + stages[1])};
      return distilled(options, of_teacher);
    });
  };
  for (const Numbers& found : in_stages({1, 4}, {}))
    CHECK_THAT(found, Near(distilled(deep(), {}), f32_rounding));
  CHECK_ERROR(in_stages({1, 4}, two), "differ in the layers of their stages");
  CHECK_ERROR(in_stages({1, 2}, two.with_stages({1, 2})), "share out 0.gains.gain along flat");
}

TEST_CASE("a result that lacks the rows is not added up over micro-batches") {
  const tg::Sizes sizes = {tg::size<Row>(64), tg::size<Column>(2), tg::size<Flat>(3)};
  const auto second_run = [](const tg::Options& options) {
    auto weights = tg::weights_for<remember>(options);
    weights.at<f64>("gains.gain").fill(1);
    auto program = tg::bind<remember>(weights, options);
    const Tensor<f64, Row, Column> zeros({64, 2});
    program(zeros);
    return program(zeros)();
  };
  for (const double found : on_ranks("pp=2", sizes, [&](tg::Options options, int /*rank*/) {
         options.mesh = options.mesh.with_micro_batches(4);
         return second_run(options);
       }))
    CHECK(found == 64 * 2 * 3);
}

TEST_CASE("a pipeline's checkpoint resumes on other stages and on one rank") {
  const tg::test::ScratchFolder folder;
  Run straight(adamw, deep());
  straight.steps(0, 4);
  on_ranks("pp=2,x=2", {}, [&](tg::Options options, int /*rank*/) {
    options.zero = 2;
    Run run(adamw, deep(options));
    run.steps(0, 2);
    tg::save_checkpoint(folder.path(), run.trainer);
    return 0;
  });
  for (const char* mesh : {"pp=3,y=2", "x=1"}) {
    for (const Numbers& found : on_ranks(mesh, {}, [&](const tg::Options& options, int /*rank*/) {
           Run run(adamw, deep(options));
           tg::load_checkpoint(folder.path(), run.trainer);
           run.steps(2, 4);
           return run.masters();
         }))
      CHECK_THAT(found, Near(straight.masters(), f32_rounding));
  }
}

TEST_CASE("bad data or a stop on one stage ends the step on all, and changes nothing") {
  Run alone(adamw, deep());
  const Numbers expected = trained(alone);
  for (const auto& [bad, stopped, found] : on_ranks("pp=3,x=2", {}, [](tg::Options options, int rank) {
         options.zero = 3;
         Run run(adamw, deep(options));
         Batch rows = batch(0);
         const std::stop_source source;
         if (rank == 3) source.request_stop();
         const std::string stop =
             tg::test::error_of([&] { run.trainer.step(rows.ids, rows.targets, source.get_token()); });
         rows.ids.values()[4] = 77;
         const std::string index = tg::test::error_of([&] { run.step(rows); });
         return std::tuple(index, stop, trained(run));
       })) {
    CHECK_THAT(bad, ContainsSubstring("77"));
    CHECK_THAT(stopped, ContainsSubstring("cancelled"));
    CHECK_THAT(found, Near(expected, f32_rounding));
  }
}

TEST_CASE("a rank that leaves does not leave the other stages waiting") {
  for (int leaver = 0; leaver < 4; ++leaver) {
    CHECK_ERROR(on_ranks("pp=2,x=2", {},
                         [&](const tg::Options& options, int rank) {
                           Run run(adamw, deep(options));
                           if (rank == leaver) throw tg::Error("gone");
                           return run.step(batch(0)).loss;
                         }),
                "gone");
  }
}

TEST_CASE("a stage that is done with its last step does not end another's update") {
  const tg::Sizes sizes = {tg::size<Row>(2), tg::size<Column>(32), tg::size<Depth>(256), tg::size<Flat>(3),
                           tg::size<Layer>(33)};
  for (int round = 0; round < 3; ++round) {
    CHECK_NOTHROW(on_ranks("pp=2,x=2", sizes, [](tg::Options options, int /*rank*/) {
      options.mesh = options.mesh.with_stages({1, 32});
      options.zero = 1;
      return Run(adamw, options).step(batch(0, 2)).loss;
    }));
  }
}

TEST_CASE("what a pipeline cannot take is refused by name") {
  const auto plan = [](const tg::MeshShape& mesh, bool check_nan = false, const std::string& zero_axis = "") {
    return tg::plan_for<loss>(
        adamw,
        {.sizes = deep_sizes(), .mesh = mesh, .zero = 1, .zero_axis = zero_axis, .check_nan = check_nan});
  };
  const tg::MeshShape two("pp=2");
  CHECK_ERROR(plan(tg::MeshShape("pp=6")), "pp is 6, but layer has only 5");
  CHECK_ERROR(plan(two.with_stages({2, 2})), "2 numbers from 1 that add up to the 5");
  CHECK_ERROR(plan(two.with_stages({0, 5})), "2 numbers from 1");
  CHECK_ERROR(plan(two.with_micro_batches(0)), "at least 1 micro-batch");
  CHECK_ERROR(plan(tg::MeshShape("x=2").with_micro_batches(2)), "no pp axis");
  CHECK_ERROR(plan(two, true), "check_nan");
  CHECK_ERROR(plan(two, false, "pp"), "zero_axis is pp");
}
