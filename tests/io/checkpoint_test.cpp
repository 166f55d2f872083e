// Checkpoints: that they resume exactly and on any mesh, and that a bad one changes nothing.
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/io/checkpoint.hpp>

#include "support/files.hpp"
#include "support/small_model.hpp"

namespace {

using namespace small_model;
using tg::DType, tg::test::error_of, tg::test::ScratchFolder;

constexpr const char* file_name = "checkpoint.safetensors";

tg::Options with_dropout(tg::Options options, int zero = 0, DType dtype = DType::f32) {
  options.settings = {{"dropout", 0.25}};
  options.seed = 11;
  options.zero = zero;
  options.dtype = dtype;
  return options;
}

struct Saved {
  Saved() {
    original.steps(0, 3);
    tg::save_checkpoint(folder.path(), original.trainer, {{"row", "18"}});
    bytes = folder.contents().at(file_name);
  }

  /// The error of loading `content` into `run`.
  std::string refusal(const std::string& content, Run& run) const {
    std::filesystem::remove(folder / file_name);  // some file systems flush a file that is overwritten
    folder.write(file_name, content);
    return error_of([&] { tg::load_checkpoint(folder.path(), run.trainer); });
  }

  ScratchFolder folder;
  Run original{adamw, with_dropout({.sizes = sizes()})};
  std::string bytes;
};

TEST_CASE("three steps, a checkpoint and three more are bit-equal to six", "[io]") {
  const int zero = GENERATE(0, 1, 2, 3);
  const std::string mesh = GENERATE("x=1", "x=3", "x=2,y=2");
  const DType dtype = GENERATE(DType::f32, DType::bf16, DType::f16);
  CAPTURE(zero, mesh, dtype);
  const ScratchFolder folder;
  const auto outcomes = on_ranks(mesh, sizes(), [&](tg::Options options, int /*rank*/) {
    options = with_dropout(options, zero, dtype);
    const tg::Optimizer optimizer = tg::Optimizer(adamw).with({"table"}, tg::AmsGrad{});
    Run straight(optimizer, options);
    straight.weights.at("blocks.bias").fill(1);
    straight.trainer.master("blocks.bias").fill(1 + 0x1p-12F);
    // In f16, the scale that is saved is then not the first.
    while (straight.step(batch(0)).skipped && straight.trainer.loss_scale() > 1) continue;
    straight.steps(1, 3);
    tg::save_checkpoint(folder / "new/folder", straight.trainer);
    options.seed = 12;
    Run resumed(optimizer, options);
    resumed.steps(7, 9);
    tg::load_checkpoint(folder / "new/folder", resumed.trainer);
    const auto finish = [](Run& run) {
      return std::tuple{run.steps(3, 6), run.masters(), run.trainer.loss_scale()};
    };
    return std::pair{finish(resumed), finish(straight)};
  });
  for (const auto& [resumed, straight] : outcomes) CHECK(resumed == straight);
}

TEST_CASE_METHOD(Saved, "a checkpoint passes through any mesh and stage unchanged, and trains on there",
                 "[io]") {
  const std::string mesh = GENERATE("x=2", "x=3,y=2", "x=2,y=4", "x=8");
  const int zero = GENERATE(0, 1, 2, 3);
  CAPTURE(mesh, zero);
  const ScratchFolder copy;
  const auto outcomes = on_ranks(mesh, sizes(), [&](const tg::Options& options, int /*rank*/) {
    Run run(adamw, with_dropout(options, zero));
    tg::save_checkpoint(copy.path(), run.trainer, tg::load_checkpoint(folder.path(), run.trainer));
    run.steps(3, 6);
    return run.masters();
  });
  CHECK((copy.contents() == folder.contents()));
  original.steps(3, 6);
  for (const Numbers& masters : outcomes) CHECK_THAT(masters, Near(original.masters(), f32_rounding));
}

TEST_CASE_METHOD(Saved, "a checkpoint keeps its notes, and becomes the masters of 16-bit weights", "[io]") {
  CHECK(tg::checkpoint_notes(folder.path()) == tg::Notes{{"row", "18"}});
  Run run(adamw, {.sizes = sizes(), .dtype = DType::bf16});
  tg::load_checkpoint(folder.path(), run.trainer);
  CHECK(run.masters() == original.masters());
}

TEST_CASE("a checkpoint of several blocks is checked by all ranks together", "[io]") {
  const ScratchFolder folder;
  const tg::Sizes large = sizes(701, 901);
  const auto saved = on_ranks("x=3", large, [&](const tg::Options& options, int /*rank*/) {
    Run run(tg::Sgd{}, with_dropout(options, 3));
    run.weights.randomize(1, 1);
    tg::save_checkpoint(folder.path(), run.trainer);
    return run.masters();
  });
  const auto load = [&](const tg::Options& options, int /*rank*/) {
    Run run(tg::Sgd{}, options);
    const std::string error = error_of([&] { tg::load_checkpoint(folder.path(), run.trainer); });
    return std::pair(error, run.masters() == saved[0]);
  };
  for (const auto& [error, loaded] : on_ranks("x=1,y=2", large, load)) CHECK(loaded);
  const std::string bytes = folder.contents().at(file_name);
  for (const std::size_t mebibyte : {1U, 5U, 9U}) {
    std::string damaged = bytes;
    damaged.at(mebibyte << 20U) ^= 1;
    folder.write(file_name, damaged);
    for (const auto& [error, loaded] : on_ranks("x=1,y=2", large, load)) {
      CHECK_THAT(error, ContainsSubstring("do not match their checksum"));
      CHECK_FALSE(loaded);
    }
  }
}

struct Pair {
  BOOST_HANA_DEFINE_STRUCT(Pair, (Value<f32, Row>, values));
};

constexpr Value<f32> total(Pair w) { return tg::sum(tg::shard_tensor<Grid, S<Row>, S<Row>>(w.values)); }

TEST_CASE("an empty shard does not hide a real one in a checkpoint", "[io]") {
  const ScratchFolder folder;
  const auto loaded = on_ranks("x=2,y=4", {tg::size<Row>(2)}, [&](const tg::Options& options, int /*rank*/) {
    auto weights = tg::weights_for<total>(options);
    auto trainer = tg::bind<total>(weights, adamw, options);
    weights.at("values").assign({3, 4});
    tg::save_checkpoint(folder.path(), trainer);
    weights.at("values").fill(0);
    tg::load_checkpoint(folder.path(), trainer);
    return weights.at("values").gathered(*options.communicator);
  });
  for (const std::vector<f32>& values : loaded) CHECK(values == std::vector<f32>{3, 4});
}

TEST_CASE("a parameter that was frozen starts afresh, and one that is frozen now keeps its values", "[io]") {
  const ScratchFolder folder;
  const tg::Adam rule{.lr = 0.125, .eps = 1e-20};
  Run before(rule, {.sizes = sizes(), .frozen = {"head"}});
  before.steps(0, 3);
  tg::save_checkpoint(folder.path(), before.trainer);
  Run after(rule, {.sizes = sizes(), .frozen = {"table"}});
  after.steps(0, 2);
  tg::load_checkpoint(folder.path(), after.trainer);
  after.steps(3, 4);
  CHECK(after.master("table") == before.master("table"));
  Numbers moved = after.master("head");
  std::ranges::transform(moved, before.master("head"), moved.begin(),
                         [](double a, double b) { return std::abs(a - b); });
  CHECK_THAT(moved, Near(Numbers(5, 0.125)));  // as in Adam's first step

  tg::save_checkpoint(folder.path(), after.trainer);
  Run again(rule, {.sizes = sizes(), .frozen = {"table"}});
  tg::load_checkpoint(folder.path(), again.trainer);
  CHECK(again.steps(4, 7) == after.steps(4, 7));
}

TEST_CASE_METHOD(Saved, "a checkpoint with any byte changed or missing is refused by name", "[io]") {
  Run run(adamw), untouched(adamw);
  const std::string path = (folder / file_name).string();
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    CAPTURE(at);
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(damaged[at] ^ 1 << at % 8);
    REQUIRE_THAT(refusal(damaged, run), ContainsSubstring(path));
    if (at < 16 || at % 61 == 0 || at + 16 >= bytes.size())
      REQUIRE_THAT(refusal(bytes.substr(0, at), run), ContainsSubstring(path));
  }
  CHECK_THAT(refusal(bytes + '\0', run), ContainsSubstring(path));
  std::filesystem::remove(path);
  CHECK_ERROR(tg::load_checkpoint(folder.path(), run.trainer), path);
  CHECK(run.steps(0, 2) == untouched.steps(0, 2));
  CHECK(run.masters() == untouched.masters());
}

TEST_CASE_METHOD(Saved, "a checkpoint of another model, optimizer or version is refused by name", "[io]") {
  const auto check = [&](const tg::Optimizer& optimizer, const tg::Sizes& of, const std::string& content,
                         const char* words) {
    Run run(optimizer, {.sizes = of}), untouched(optimizer, {.sizes = of});
    CHECK_THAT(refusal(content, run),
               ContainsSubstring((folder / file_name).string()) && ContainsSubstring(words));
    CHECK(run.steps(0, 2) == untouched.steps(0, 2));
    CHECK(run.masters() == untouched.masters());
  };
  check(adamw, sizes(5, 8), bytes, "but the model has F32 of shape [8]");
  check(tg::AmsGrad{}, sizes(), bytes, "it has no state/head/max_exp_avg_sq");
  check(tg::Sgd{}, sizes(), bytes, "there is no place for its state/");
  const std::string version = R"("version":"2")";
  check(adamw, sizes(), std::string(bytes).replace(bytes.find(version), version.size(), R"("version":"3")"),
        "the version '3'");
  tg::Weights<Pair> weights({tg::size<Row>(2)});
  auto other = tg::bind<total>(weights, adamw);
  folder.write(file_name, bytes);
  CHECK_ERROR(tg::load_checkpoint(folder.path(), other), "it has no weight/values");
}

TEST_CASE_METHOD(Saved, "a save that fails leaves the last checkpoint, and throws on every rank", "[io]") {
  const auto before = folder.contents();
  const auto errors_of_save = [](const std::filesystem::path& path) {
    return on_ranks("x=3", sizes(), [&](const tg::Options& options, int /*rank*/) {
      Run run(adamw, with_dropout(options, 3));
      return error_of([&] { tg::save_checkpoint(path, run.trainer); });
    });
  };
  for (const std::string& error : errors_of_save(folder / file_name / "inside"))
    CHECK_THAT(error, ContainsSubstring("cannot save to"));
  for (const rlim_t room : {rlim_t{10}, rlim_t{bytes.size() - 500}}) {
    std::vector<std::string> errors;
    tg::test::error_on_full_disk(room, [&] { errors = errors_of_save(folder.path()); });
    REQUIRE(errors.size() == 3);
    for (const std::string& error : errors)
      CHECK_THAT(error, ContainsSubstring((folder / file_name).string()));
  }
  CHECK_ERROR(tg::save_checkpoint(folder.path(), original.trainer, {{"row", "\xff"}}), "UTF-8");
  const Batch rows = batch(0);
  original.trainer.accumulate(rows.ids, rows.targets);
  CHECK_ERROR(tg::save_checkpoint(folder.path(), original.trainer), "Save after a step");
  CHECK((folder.contents() == before));
}

TEST_CASE_METHOD(Saved, "a save removes the temporaries of killed saves, and not those of a running one",
                 "[io]") {
  folder.write(".tgraph-0123.tmp", "orphan");
  folder.write("notes.tmp", "the user's");
  tg::save_checkpoint(folder.path(), original.trainer);
  CHECK_FALSE(folder.contents().contains(".tgraph-0123.tmp"));
  CHECK(folder.contents().size() == 2);
  tg::detail::StagedFiles running;
  running.write(folder / "other", [](tg::detail::File& file) { file.write("whole"); });
  tg::save_checkpoint(folder.path(), original.trainer);
  running.commit();
  CHECK(folder.contents().at("other") == "whole");
}

}  // namespace
