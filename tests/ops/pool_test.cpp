// Which element of a window gets the gradient of max_pool.
#include <random>

#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Two : tg::Dim<"two", 2> {};
struct Three : tg::Dim<"three", 3> {};
struct Rows : tg::Dim<"rows"> {};
struct Columns : tg::Dim<"columns"> {};

TEST_CASE_METHOD(Eagerly, "max_pool's gradient goes to the first maximum or the last NaN, as in PyTorch") {
  const auto tie = list<f64, Depth>({1, 1});
  CHECK(read(tg::grad(tg::sum(tg::max_pool(tie, tg::Window<tg::Slide<Depth, Two, Flat>>{})), tie)) ==
        Numbers{1, 0});
  const auto x = list<f64>({-infinity, -infinity, -infinity, not_a_number, not_a_number, 1, 1, 1});
  const auto y = tg::max_pool(x, tg::Window<tg::Slide<Row, Three>>{.padding = 1});
  const auto of_y = list<f64>({1, 2, 4, 8, 16, 32, 64, 128});
  const auto of_x = tg::grad(y, x, of_y);
  CHECK(read(of_x) == Numbers{3, 0, 0, 4, 56, 64, 128, 0});
  CHECK(read(tg::grad(of_x, of_y, tg::iota<Row, f64>(x))) == Numbers{0, 0, 3, 4, 4, 4, 5, 6});
}

using Image = Value<f32, Row, Column, Depth>;
using Pooled = Value<f32, Rows, Columns, Depth>;

constexpr Image pooling_gradient(Image x, Pooled of_y) {
  constexpr tg::Window<tg::Slide<Row, Three, Rows>, tg::Slide<Column, Two, Columns>> window{
      .stride = {2, 1}, .dilation = {1, 2}, .padding = 1};
  x = tg::shard_tensor<Grid, S<Row>, S<Column>>(x);
  return tg::grad(tg::max_pool(x, window), x, of_y);
}

/// The same, a window at a time.
Numbers by_loops(const Tensor<f32, Row, Column, Depth>& x, const Tensor<f32, Rows, Columns, Depth>& of_y) {
  const auto [height, width, depth] = x.sizes();
  Numbers found(x.values().size());
  for (Index window = 0; window < std::ssize(of_y.values()); ++window) {
    const Index i = window / depth / width, j = window / depth % width, channel = window % depth;
    std::optional<std::size_t> best;
    for (Index tap = 0; tap < 6; ++tap) {
      const Index row = 2 * i + tap / 2 - 1, column = j + tap % 2 * 2 - 1;
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      const auto at = static_cast<std::size_t>((row * width + column) * depth + channel);
      if (!best || x.values()[at] > x.values()[*best] || std::isnan(x.values()[at])) best = at;
    }
    found.at(best.value_or(found.size())) += of_y(i, j, channel);
  }
  return found;
}

TEST_CASE("max_pool breaks ties alike in tiles, in chunks and on shards, and gives padding nothing") {
  constexpr Index height = 201, width = 150, depth = 3;
  std::mt19937 random(1);
  Tensor<f32, Row, Column, Depth> x({height, width, depth});
  Tensor<f32, Rows, Columns, Depth> of_y({height / 2 + 1, width, depth});
  const double choices[] = {-infinity, 0, 1, not_a_number};
  for (unsigned i = 0; f32 & value : x.values()) {
    const unsigned kinds[] = {1, 3, 4};  // by channel
    value = static_cast<f32>(choices[random() % kinds[i++ % depth]]);
  }
  for (f32& value : of_y.values()) value = static_cast<f32>(1 + random() % 100);
  const Numbers expected = by_loops(x, of_y);
  for (const auto& [mesh, percent] : {std::pair("x=1", 0), {"x=1", 45}, {"x=3,y=2", 0}}) {
    CAPTURE(mesh, percent);
    const auto run = [&, limit = percent](tg::Options options, int /*rank*/) {
      if (limit > 0) options.budget = tg::Budget::percent(limit);
      auto program = tg::bind<pooling_gradient>(options);
      return std::pair(numbers(program(x, of_y)), program.explain());
    };
    for (const auto& [found, plan] :
         on_ranks(mesh, {tg::size<Row>(height), tg::size<Column>(width), tg::size<Depth>(depth)}, run)) {
      CHECK((found == expected));
      if (mesh == std::string_view("x=1"))
        CHECK_THAT(plan, ContainsSubstring(percent > 0 ? "loop over" : "tiles of"));
    }
  }
}

}  // namespace
