// Exchanges that are too large to stage at once.
#include <catch2/generators/catch_generators.hpp>

#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Wide {
  BOOST_HANA_DEFINE_STRUCT(Wide, (Value<f64, Row, Column>, matrix));
};

constexpr Value<f64> weighted(Wide w, Value<f64, Depth, Row> rows) {
  const auto spread = tg::contract<Row>(tg::shard_tensor<Line, S<Depth>>(rows), w.matrix);
  return tg::sum(spread * spread);
}

TEST_CASE("ZeRO's exchanges go in several rounds, with uneven shards") {
  // 10 MiB, cut along either dimension. Small whole numbers keep every sum exact.
  const Index height = GENERATE(101, 4);
  const Index width = height == 4 ? 330'001 : 13'001;
  const int zero = GENERATE(1, 2, 3);
  CAPTURE(height, zero);
  Numbers start(static_cast<std::size_t>(height * width));
  for (std::size_t i = 0; i < start.size(); ++i) start[i] = static_cast<double>(i * i % 1009 % 11);
  Tensor<f64, Depth, Row> rows({3, height});
  for (int i = 0; f64 & value : rows.values()) value = i++ % 7 - 3;
  const auto train = [&](tg::Options options, int /*rank*/) {
    options.zero = zero;
    auto weights = tg::weights_for<weighted>(options);
    weights.at<f64>("matrix").assign(start);
    auto trainer = tg::bind<weighted>(weights, tg::Sgd{.lr = 0x1p-8}, options);
    trainer.accumulate(rows);
    const double loss = trainer.step(rows).loss;
    const auto matrix = weights.at<f64>("matrix");
    return std::pair(loss, zero == 3 ? matrix.gathered(*options.communicator) : matrix.values());
  };
  const tg::Sizes sizes{tg::size<Row>(height), tg::size<Column>(width), tg::size<Depth>(3)};
  const auto expected = on_ranks("x=1", sizes, train)[0];
  CHECK((expected.second != start));
  for (const auto& rank : on_ranks("x=3", sizes, train)) CHECK((rank == expected));
}

}  // namespace
