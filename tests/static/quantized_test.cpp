// A static program reads quantized `Weights` where they lie.
#include <catch2/generators/catch_generators.hpp>

#include "support/heap.hpp"
#include "support/tensors.hpp"

namespace {

using namespace typed;

struct Few : tg::Dim<"few", 3> {};
struct Word : tg::Dim<"word", 5> {};
struct Wide : tg::Dim<"wide", 35> {};
struct Head : tg::Dim<"head", 2> {};
struct Part : tg::Dim<"part", 9> {};
struct Two : tg::Dim<"two", 2> {};

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Wide, Head, Part>, up), (Value<f32, Wide, Head, Part>, down),
                           (Value<f32, Wide>, bias));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Word, Wide>, table), (tg::Stacked<Two, Block>, blocks));
};

constexpr auto net(Net w, Value<i64, Few> ids) {
  return tg::repeat(w.blocks, tg::gather<Word>(w.table, ids), [](Block b, Value<f32, Few, Wide> x) {
    return tg::contract<Head, Part>(tg::relu(tg::contract<Wide>(x, b.up)), b.down) + b.bias;
  });
}

constexpr auto largest(Net w) { return tg::max<Word>(w.table); }

TEST_CASE("a static program gives bind's results on quantized weights") {
  auto weights = tg::weights_for<net>({.weights = GENERATE(tg::DType::int8, tg::DType::int4)});
  weights.randomize(1, 0.3);
  weights.at("blocks.bias").fill(0.5);
  const Tensor<i64, Few> ids({3}, {4, 0, 2});
  const Numbers expected = numbers(tg::bind<net>(weights)(ids));
  auto program = tg::bind_static<net>(weights);
  CHECK(support::heap_use_of([&] { (void)program(ids); }).calls == 0);
  CHECK_THAT(numbers(program(ids)), Near(expected, 1e-6));
  CHECK_THROWS_WITH(tg::bind_static<largest>(weights),
                    ContainsSubstring("table is held in int8, which only products"));
}

}  // namespace
