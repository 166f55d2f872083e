// AdamW8: its format, that its roundings average out, and that meshes and checkpoints do not change it.
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/io/checkpoint.hpp>

#include "support/files.hpp"
#include "support/small_model.hpp"

namespace {

using namespace small_model;
using tg::DType, tg::detail::SmallState;

constexpr tg::AdamW8 adamw8{.lr = 0.01, .eps = 1e-3, .weight_decay = 0.1};

TEST_CASE("state in 8 bits keeps three bits of mantissa, zeros, and its neighbours") {
  const bool is_signed = GENERATE(false, true);
  std::vector<std::byte> memory(SmallState::bytes_for(96));
  const SmallState state = SmallState::in(memory.data(), 96);
  const auto nearest = [](Index /*any*/) { return 1U << (SmallState::dropped - 1); };
  std::vector<f32> values(96), found(96);
  for (std::size_t i = 0; i < 96; ++i) {
    const f32 scale = std::array{1e-30F, 1.0F, 1e30F}[i / 32];
    values[i] = i % 7 == 0 ? 0
                           : scale * std::pow(1.3F, static_cast<f32>(i % 32)) *
                                 (is_signed && i % 2 == 0 ? -1.0F : 1.0F);
  }
  state.write(0, 45, is_signed, values.data(), nearest);
  state.write(45, 51, is_signed, &values[45], nearest);
  state.read(0, 96, is_signed, found.data());
  for (std::size_t i = 0; i < 96; ++i) CHECK(std::abs(found[i] - values[i]) <= std::abs(values[i]) / 16);

  const f32 vast = 1e20F;
  state.write(32, 1, is_signed, &vast, nearest);
  state.read(33, 3, is_signed, found.data());
  CHECK((is_signed ? found[0] == 0 : found[0] >= values[33]));
  CHECK(found[2] == 0);
}

TEST_CASE("AdamW8 follows AdamW on average, with steps far below a bf16 weight's last bit") {
  constexpr std::size_t count = 4001;
  std::vector<f32> exact(count, 1), wide = exact, gradient(count);
  std::vector<tg::bf16> narrow(count, tg::bf16(1.0F));
  tg::StandaloneOptimizer truth(tg::AdamW{.lr = 1e-4}), small(tg::AdamW8{.lr = 1e-4}),
      smallest(tg::AdamW8{.lr = 1e-4});
  for (std::uint64_t step = 0; step < 1500; ++step) {
    // It shrinks, so that the second moment has to decay by less than its last bit too.
    for (std::size_t i = 0; i < count; ++i)
      gradient[i] = (step < 300 ? 3.0F : 1.0F) * (tg::detail::random_unit(step, i) - 0.2F);
    truth.step(exact, gradient), small.step(wide, gradient), smallest.step(narrow, gradient);
  }
  const auto moved = [](const auto& weights) {
    double sum = 0;
    for (const f32 weight : weights) sum += 1 - double{weight};
    return sum / count;
  };
  CHECK(moved(exact) > 0.05);
  CHECK(std::abs(moved(wide) / moved(exact) - 1) < 0.02);
  CHECK(std::abs(moved(narrow) / moved(exact) - 1) < 0.02);
}

TEST_CASE("AdamW8 takes a quarter of the state, and no master in bf16") {
  const auto bytes = [](const tg::Optimizer& optimizer, DType dtype) {
    return tg::plan_for<loss>(optimizer, {.sizes = sizes(32, 64), .dtype = dtype, .frozen = {"head"}})
        .optimizer_bytes;
  };
  const Index parameters = bytes(adamw, DType::f32) / 8;
  CHECK(bytes(adamw8, DType::f32) == 2 * parameters * 33 / 32);
  CHECK(bytes(adamw8, DType::bf16) == bytes(adamw8, DType::f32));
  CHECK(bytes(adamw8, DType::f16) == bytes(adamw8, DType::f32) + 4 * parameters);
}

struct Matrix {
  BOOST_HANA_DEFINE_STRUCT(Matrix, (tg::Stacked<Layer, Block>, blocks));
};

/// Its gradients have no sum whose order a mesh could change.
constexpr Value<f32> squares(Matrix w) {
  const auto first = tg::full<f32>(w.blocks[0].bias, 0);
  return tg::repeat(w.blocks, first, [](Block block, Value<f32> sum) -> Value<f32> {
    const auto up = tg::shard_tensor<Grid, R, S<Depth>>(block.up);
    const auto down = tg::shard_tensor<Grid, R, S<Depth>>(block.down);
    return sum + tg::sum(up * up) + tg::sum(down * down);
  });
}

TEST_CASE("AdamW8 rounds the same way on every mesh, with any number of threads, and in early updates") {
  const auto trained = [](tg::Options options) {
    options.dtype = DType::bf16;
    auto weights = tg::weights_for<squares>(options);
    for (const char* name : {"blocks.up", "blocks.down"})
      weights.at(name).load([](Index at, std::span<f32> run) {
        for (f32& value : run) value = 1 + static_cast<f32>(at++ % 13) / 8;
      });
    auto trainer = tg::bind<squares>(weights, tg::AdamW8{.lr = 1e-3}, options);
    for (int step = 0; step < 5; ++step) trainer.step();
    return std::pair(weights.at("blocks.up").gathered(*options.communicator),
                     weights.at("blocks.down").gathered(*options.communicator));
  };
  const tg::Sizes large = {tg::size<Column>(201), tg::size<Depth>(411), tg::size<Layer>(2)};
  const auto expected =
      on_ranks("x=1", large, [&](const tg::Options& options, int /*rank*/) { return trained(options); })[0];
  CHECK(std::ranges::count(expected.first, 1.0F) < std::ssize(expected.first) / 13);
  const int zero = GENERATE(0, 1, 3);
  for (const auto& found :
       on_ranks(GENERATE("x=1", "x=2,y=3"), large, [&](tg::Options options, int /*rank*/) {
         options.zero = zero;
         options.threads = 2;
         if (zero == 1) options.total_budget = tg::Budget::least();
         return trained(options);
       }))
    CHECK((found == expected));
}

TEST_CASE("a checkpoint holds AdamW8's state and masterless weights exactly, in 16 bits") {
  const tg::test::ScratchFolder folder;
  const DType dtype = GENERATE(DType::f32, DType::bf16, DType::f16);
  const auto same =
      on_ranks(GENERATE("x=1", "x=2,y=2"), sizes(9, 13), [&](tg::Options options, int /*rank*/) {
        options.dtype = dtype;
        options.zero = 2;
        Run straight(adamw8, options), resumed(adamw8, options);
        straight.steps(0, 20);
        tg::save_checkpoint(folder.path(), straight.trainer);
        resumed.steps(7, 30);
        tg::load_checkpoint(folder.path(), resumed.trainer);
        const bool has_same_losses = resumed.steps(20, 23) == straight.steps(20, 23);
        return resumed.masters() == straight.masters() && has_same_losses ? 1 : 0;
      });
  CHECK(std::ranges::count(same, 1) == std::ssize(same));
  const tg::SafetensorsFile file(folder / "checkpoint.safetensors");
  CHECK(file.dtype("state/table/exp_avg_sq") == "BF16");
  CHECK(file.dtype("state/head/exp_avg_sq") == "F64");
  CHECK(file.dtype("weight/table") == (dtype == DType::bf16 ? "BF16" : "F32"));
}

TEST_CASE("AdamW and AdamW8 resume from each other, and so does a standalone AdamW8 from itself") {
  const tg::test::ScratchFolder folder;
  Run wide(adamw), small(adamw8), again(adamw);
  wide.steps(0, 5);
  tg::save_checkpoint(folder.path(), wide.trainer);
  tg::load_checkpoint(folder.path(), small.trainer);
  tg::save_checkpoint(folder.path(), small.trainer);
  tg::load_checkpoint(folder.path(), again.trainer);
  for (Run* run : {&wide, &small, &again}) run->steps(5, 6);
  CHECK(small.masters() != wide.masters());
  CHECK_THAT(small.masters(), Near(wide.masters(), adamw.lr / 8));
  CHECK(again.masters() == small.masters());

  std::vector<tg::bf16> first(45, tg::bf16(1.0F)), second(45);
  const std::vector<f32> gradient(45, 0.3F);
  tg::StandaloneOptimizer original(adamw8), resumed(adamw8);
  original.step(first, gradient);
  tg::save_checkpoint(folder.path(), original, first);
  tg::load_checkpoint(folder.path(), resumed, second);
  original.step(first, gradient), resumed.step(second, gradient);
  CHECK(std::vector<f32>(first.begin(), first.end()) == std::vector<f32>(second.begin(), second.end()));
}

}  // namespace
