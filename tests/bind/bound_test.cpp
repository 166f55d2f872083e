// What a bound program does from one run to the next: smaller sizes, and errors on some ranks only.
#include "support/tensors.hpp"

namespace {

using namespace typed;

constexpr auto windows(Value<f64, Flat> x) { return tg::sum<Column>(tg::split<Flat, Row, Column>(x)); }

TEST_CASE("a smaller input changes the sizes that follow from it, and not those that were given") {
  auto program = tg::bind<windows>({.sizes = {tg::size<Flat>(16), tg::size<Column>(4)}});
  CHECK(numbers(program(Tensor<f64, Flat>({8}, {1, 1, 1, 1, 2, 2, 2, 2}))) == Numbers{4, 8});
  CHECK_THROWS_WITH(program(Tensor<f64, Flat>({6})), ContainsSubstring("cannot equal flat (6)"));
}

struct Data : tg::Axis<"dp"> {};
struct Table {
  BOOST_HANA_DEFINE_STRUCT(Table, (Value<f64, Depth>, entries));
};

constexpr Value<f64> looked_up(Table w, Value<i64, Row> ids) {
  return tg::sum(tg::gather<Depth>(w.entries, tg::shard_tensor<tg::Mesh<Data>, tg::Shard<Row>>(ids)));
}

TEST_CASE("a bad index in one shard fails the step on every rank, and the next step is sound") {
  std::array<std::string, 2> errors;
  std::array<Numbers, 2> entries;
  tg::run_ranks(2, [&](tg::Communicator& ranks) {
    const auto rank = static_cast<std::size_t>(ranks.rank());
    tg::Weights<Table> weights({tg::size<Depth>(3)});
    auto trainer =
        tg::bind<looked_up>(weights, tg::Sgd{.lr = 1}, {.sizes = {tg::size<Row>(2)}, .communicator = &ranks});
    try {
      trainer.step(Tensor<i64, Row>({2}, {0, 9}));
    } catch (const tg::Error& error) {
      errors[rank] = error.what();
    }
    trainer.step(Tensor<i64, Row>({2}, {1, 2}));
    entries[rank] = weights.at<f64>("entries").values();
  });
  for (const std::string& error : errors) CHECK_THAT(error, ContainsSubstring("the index 9 is out of range"));
  for (const Numbers& values : entries) CHECK(values == Numbers{0, -1, -1});
}

}  // namespace
