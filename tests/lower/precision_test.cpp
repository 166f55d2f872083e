// What 16-bit weights do to a program that does not train: on values that they hold exactly, nothing.
#include <catch2/generators/catch_generators.hpp>

#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Assorted {
  BOOST_HANA_DEFINE_STRUCT(Assorted, (Value<f32, Row, Column>, matrix), (Value<f32>, scalar),
                           (Value<i64, Row>, counts), (Value<bool, Row>, flags));
};

// The results are weights, views of them, a value that a product reads too, and other types.
constexpr auto assorted(Assorted w, Value<f32, Depth, Row> x) {
  const auto doubled = 2 * tg::shard_tensor<Line, S<Depth>>(x);
  return std::tuple{w.matrix,
                    w.scalar,
                    tg::rename<Row, OtherRow>(w.matrix),
                    tg::merge<Flat, Row, Column>(w.matrix),
                    doubled,
                    tg::contract<Row>(doubled, w.matrix),
                    tg::cast<f64>(w.matrix),
                    tg::cast<i64>(w.matrix),
                    w.matrix < w.scalar,
                    tg::where(w.flags, w.matrix, w.scalar),
                    w.counts,
                    tg::max<Row>(w.matrix)};
}

TEST_CASE("a program's results are in full width, whatever stores its weights and at any ZeRO stage") {
  const auto results = [](const std::string& mesh, tg::DType dtype, int zero) {
    return on_ranks(mesh, {tg::size<Row>(3), tg::size<Column>(2), tg::size<Depth>(2)},
                    [&](tg::Options options, int /*rank*/) {
                      options.dtype = dtype;
                      options.zero = zero;
                      auto weights = tg::weights_for<assorted>(options);
                      weights.at("matrix").assign({1.5, -2, 3, 0.25, 5, -6});
                      weights.at("scalar").fill(2);
                      weights.at<i64>("counts").assign({7, 8, 9});
                      weights.at<bool>("flags").assign({true, false, true});
                      return numbers(tg::bind<assorted>(
                          weights, options)(Tensor<f32, Depth, Row>({2, 3}, {1, 2, 3, -4, 5, 0.5})));
                    });
  };
  const std::string mesh = GENERATE("x=1", "x=2", "x=3");
  const tg::DType dtype = GENERATE(tg::DType::f32, tg::DType::bf16, tg::DType::f16);
  const int zero = GENERATE(0, 1, 3);
  CAPTURE(mesh, dtype, zero);
  const Numbers expected = results("x=1", tg::DType::f32, 0)[0];
  CHECK(Numbers(expected.begin(), expected.begin() + 7) == Numbers{1.5, -2, 3, 0.25, 5, -6, 2});
  for (const Numbers& rank : results(mesh, dtype, zero)) CHECK(rank == expected);
}

}  // namespace
