// Quantized weights against f32 ones that have the same values: in programs, on meshes, in chunks and in
// files.
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/io/checkpoint.hpp>
#include <tgraph/io/weights.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::DType;

struct Word : tg::Dim<"word"> {};
struct Head : tg::Dim<"head"> {};

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Column, Head, Depth>, up),
                           (Value<f32, Column, Head, Depth>, down), (Value<f32, Column>, bias));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Word, Column>, table), (tg::Stacked<Layer, Block>, blocks));
};

constexpr auto scores(Net w, Value<i64, Row> ids) {
  const auto table = tg::shard_tensor<Grid, R, S<Word>>(w.table);
  const auto last = tg::repeat(
      w.blocks, tg::gather<Word>(table, tg::shard_tensor<Grid, S<Row>, R>(ids)),
      [](Block b, Value<f32, Row, Column> x) {
        const auto hidden = tg::tanh(tg::contract<Column>(x, tg::shard_tensor<Grid, R, S<Head>>(b.up)));
        return x + tg::contract<Head, Depth>(hidden, tg::shard_tensor<Grid, R, S<Head>>(b.down)) + b.bias;
      });
  return tg::contract<Column>(last, table);
}

constexpr auto loss(Net w, Value<i64, Row> ids) {
  const auto miss = scores(w, ids) - 1;
  return tg::mean<Row, Word>(miss * miss);
}

const tg::Sizes sizes = {tg::size<Word>(21),  tg::size<Column>(37), tg::size<Head>(5),
                         tg::size<Depth>(14), tg::size<Layer>(2),   tg::size<Row>(40)};

Tensor<i64, Row> ids() {
  Tensor<i64, Row> made({40});
  for (i64 i = 0; i64 & id : made.values()) id = 5 * i++ % 21;
  return made;
}

tg::Weights<Net> drawn(tg::Options options, DType format) {
  options.weights = format;
  auto weights = tg::weights_for<loss>(options);
  weights.randomize(3, 0.15);
  weights.at("blocks.bias").randomize(4, 0.1);
  return weights;
}

Numbers all_of(const tg::Weights<Net>& weights, tg::Communicator* ranks = nullptr) {
  Numbers all;
  for (const std::string& name : weights.names())
    std::ranges::copy(ranks == nullptr ? weights.at(name).values() : weights.at(name).gathered(*ranks),
                      std::back_inserter(all));
  return all;
}

tg::Weights<Net> widened(const tg::Weights<Net>& weights, const tg::Options& options) {
  auto plain = tg::weights_for<loss>(options);
  for (const std::string& name : weights.names()) plain.at(name).assign(weights.at(name).values());
  return plain;
}

/// Activations are rounded to 8 bits.
constexpr double rounding = 0.03;

TEST_CASE(
    "quantized weights have the same values, and give the same results, on any mesh and in any budget") {
  const DType format = GENERATE(DType::int8, DType::int4);
  const auto whole = drawn({.sizes = sizes}, format);
  CHECK(whole.dtype("blocks.up") == format);
  CHECK(whole.dtype("table") == DType::int8);
  CHECK(whole.dtype("blocks.bias") == DType::f32);
  CHECK_THAT(all_of(whole),
             Near(all_of(drawn({.sizes = sizes}, DType::f32)), format == DType::int8 ? 0.003 : 0.04));
  const Numbers expected =
      numbers(tg::bind<scores>(widened(whole, {.sizes = sizes}), {.sizes = sizes})(ids()));

  const auto [mesh, zero, dtype] =
      GENERATE(std::tuple("x=1", 0, DType::f32), std::tuple("x=1", 0, DType::bf16),
               std::tuple("x=2,y=2", 0, DType::f32), std::tuple("x=3,y=2", 3, DType::f32),
               std::tuple("x=1,y=6", 0, DType::f32));
  CAPTURE(format, mesh, zero, dtype);
  const auto run = [&, zero = zero, dtype = dtype](tg::Options options, int /*rank*/) {
    options.zero = zero;
    options.dtype = dtype;
    auto weights = drawn(options, format);
    weights.at("blocks.bias").assign(whole.at("blocks.bias").values());
    return std::pair(
        weights.at("blocks.down").gathered(*options.communicator) == whole.at("blocks.down").values() &&
            weights.at("blocks.up").gathered(*options.communicator) == whole.at("blocks.up").values(),
        numbers(tg::bind<scores>(weights, options)(ids())));
  };
  for (const auto& [is_same, result] : on_ranks(mesh, sizes, run)) {
    CHECK(is_same);
    CHECK_THAT(result, Near(expected, rounding));
  }
  tg::Options tight{.sizes = sizes};
  tight.budget = tg::Budget::bytes(tg::bind<scores>(whole, tight).plan().activation_bytes / 2);
  CHECK_THAT(numbers(tg::bind<scores>(whole, tight)(ids())), Near(expected, rounding));
}

struct Twins {
  BOOST_HANA_DEFINE_STRUCT(Twins, (Value<f32, Row, Column>, first), (Value<f32, Column, Depth>, second));
};

constexpr auto anyhow(Twins w, Value<f32, Column> x) {
  return std::tuple{tg::contract<Column>(x, w.first),
                    tg::contract<Column>(x, w.second),
                    w.first,
                    tg::contract<Column>(w.first, w.second),
                    tg::max<Row>(w.first),
                    w.first + x,
                    tg::merge<Flat, Column, Depth>(w.second)};
}

TEST_CASE("any op reads a quantized parameter") {
  const tg::Sizes own = {tg::size<Row>(3), tg::size<Column>(33), tg::size<Depth>(18)};
  auto weights = tg::weights_for<anyhow>({.sizes = own, .weights = GENERATE(DType::int8, DType::int4)});
  tg::Weights<Twins> plain(own);
  weights.randomize(1, 0.2);
  for (const char* name : {"first", "second"}) plain.at(name).assign(weights.at(name).values());
  const auto x = sample<f32, Column>({33});
  CHECK_THAT(numbers(tg::bind<anyhow>(weights)(x)), Near(numbers(tg::bind<anyhow>(plain)(x)), rounding));
  CHECK(numbers(std::get<2>(tg::bind<anyhow>(weights)(x))) == numbers(plain.at("first")));
}

TEST_CASE("gradients flow through quantized weights, to adapters and to what is left to train") {
  const DType format = GENERATE(DType::int8, DType::int4);
  tg::Options options{.sizes = sizes};
  const bool adapts = GENERATE(true, false);
  if (adapts) options.lora.rank = 2;
  if (!adapts) options.trainable = {"table"};
  auto weights = drawn(options, format);
  auto plain = widened(weights, options);
  CHECK(weights.dtype("table") == (adapts ? DType::int8 : DType::f32));
  auto trainer = tg::bind<loss>(weights, tg::Sgd{.lr = 0.05}, options);
  auto reference = tg::bind<loss>(plain, tg::Sgd{.lr = 0.05}, options);
  const double first = trainer.step(ids()).loss;
  CHECK_THAT(Numbers{first}, Near({reference.step(ids()).loss}, 0.003));
  const std::string name = adapts ? "blocks.up.lora_B" : "table";
  const Numbers expected = numbers(reference.gradient(name));
  REQUIRE(std::ranges::max(expected) > 0.005);
  CHECK_THAT(numbers(trainer.gradient(name)), Near(expected, rounding * std::ranges::max(expected)));
  CHECK(trainer.step(ids()).loss < first);

  const tgraph::test::ScratchFolder folder;
  tg::save_checkpoint(folder.path(), trainer);
  options.weights = format;
  auto later = tg::weights_for<loss>(options);
  auto resumed = tg::bind<loss>(later, tg::Sgd{.lr = 0.05}, options);
  tg::load_checkpoint(folder.path(), resumed);
  CHECK(all_of(later) == all_of(weights));
  CHECK(resumed.step(ids()).loss == trainer.step(ids()).loss);
  CHECK(tg::plan_for<loss>(tg::Sgd{}, options).state_bytes == trainer.plan().state_bytes);
  CHECK(trainer.plan().state_bytes < reference.plan().state_bytes);
}

TEST_CASE("quantized weights refuse training and bad values by name") {
  auto weights = drawn({.sizes = sizes}, DType::int4);
  CHECK_ERROR(tg::bind<loss>(weights, tg::Sgd{}, {.sizes = sizes, .trainable = {"blocks.down"}}),
              "blocks.down is held in int4, and cannot be trained");
  CHECK_ERROR(weights.at("blocks.up")[1].fill(std::numeric_limits<f32>::quiet_NaN()),
              "blocks.up has the value nan");
  CHECK_ERROR(weights.at("table").fill(1e9), "table has the value 1e+09");
  CHECK_ERROR(weights.at("blocks.up")[1][0].fill(1), "cuts across its blocks");
  CHECK_ERROR(tg::bind<loss>(weights, {.sizes = sizes, .weights = DType::int8}), "made with int4");
  CHECK_ERROR(tg::weights_for<loss>({.sizes = sizes, .weights = DType::bf16}), "must be int8, int4");
  CHECK_ERROR(tg::weights_for<loss>({.sizes = sizes, .dtype = DType::int8}), "That is for Options::weights");
  CHECK_ERROR(tg::Eager()(weights), "held in int4");
  weights.at("blocks.down")[1][36].fill(0);
  CHECK(numbers(weights.at("blocks.down")[1][36][4]) == Numbers(14));
  CHECK(numbers(weights.at("blocks.down")[1][35][4]) != Numbers(14));
}

TEST_CASE("quantized weights are saved as they are, from any mesh, and load or map into any weights") {
  const DType format = GENERATE(DType::int8, DType::int4);
  const tgraph::test::ScratchFolder folder;
  const auto path = folder / "weights.safetensors";
  const auto saved = drawn({.sizes = sizes}, format);
  const Numbers values = all_of(saved);
  const auto on_mesh = [&](tg::Options options, int /*rank*/) {
    tg::save_weights(drawn(options, format), path, *options.communicator);
    options.weights = format;
    auto weights = tg::weights_for<loss>(options);
    tg::map_weights(weights, path);
    return all_of(weights, options.communicator);
  };
  for (const Numbers& rank : on_ranks(GENERATE("x=1", "x=1,y=3"), sizes, on_mesh)) CHECK(rank == values);
  tg::Weights<Net> plain(sizes);
  tg::load_weights(plain, tg::SafetensorsFile(path));
  CHECK(all_of(plain) == values);

  auto mapped = tg::weights_for<loss>({.sizes = sizes, .weights = format});
  auto program = tg::bind<scores>(mapped, {.sizes = sizes});
  tg::map_weights(mapped, path);
  CHECK(numbers(program(ids())) == numbers(tg::bind<scores>(saved, {.sizes = sizes})(ids())));
  mapped.at("table").fill(0);
  tg::load_weights(mapped, tg::SafetensorsFile(path));
  CHECK(all_of(mapped) == values);

  const std::string bytes = tg::read_file(path);
  for (const auto& [from, to, cause] : {std::tuple(R"(version\":1)", R"(version\":2)", "version 2"),
                                        {R"(depth\":[1,2])", R"(depth\":[2,1])", "damaged"},
                                        {"[2,37,5,14]", "[2,99,5,14]", "must be U8"}}) {
    folder.write("bad", std::string(bytes).replace(bytes.find(from), std::strlen(from), to));
    CHECK_ERROR(tg::map_weights(mapped, folder / "bad"), cause);
  }
}

}  // namespace
