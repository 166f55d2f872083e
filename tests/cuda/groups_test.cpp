// Which small calls share a launch, and that they then give the CPU's results.
#include "devices.hpp"
#include "scene.hpp"

namespace {

using namespace conformance;
using namespace tg::detail;
using nests::one_in, nests::output, nests::pick;

/// Square matrices in one array, so that calls can overlap in every way.
class Squares {
 public:
  static constexpr Index side = 128;
  struct View {
    Index start, row, column;
  };

  explicit Squares(unsigned seed) : scene(seed), array_(scene.add(DType::f32, 3 * pitch)) {}

  static View plain(Index square) { return {square * pitch, side, 1}; }
  static View transposed(Index square) { return {square * pitch, 1, side}; }
  static View a_row_on(Index square) { return {square * pitch + side, side, 1}; }
  static View mirrored(Index square) { return {square * pitch + side - 1, side, -1}; }
  static View packed_by_row(Index square) { return {square * pitch, 1, 0}; }
  static View first_column(Index square) { return {square * pitch, side, 0}; }
  static View first_row(Index square) { return {square * pitch, 0, 1}; }

  /// A map, or a reduction if `out` lacks a loop.
  void call(KernelKey key, View out, View a, View b = {}) {
    Call call{{.loops = {{{side}, {a.row, b.row}, out.row}, {{side}, {a.column, b.column}, out.column}}}};
    Scene::point(call.nest, 0, array_, a.start);
    Scene::point(call.nest, 1, array_, b.start);
    Scene::point(call.nest, output, array_, out.start);
    scene.call(key, call);
  }

  void set_scalar(Index at) {
    Call call{.nest = {}, .value = 5};
    Scene::point(call.nest, output, array_, at % array_.count());
    scene.call(key_for<Constant>(), call);
  }

  Scene scene;

 private:
  static constexpr Index pitch = side * (side + 1);
  Array& array_;
};

DEVICE_CASE(hazards, "a call joins a group only if its rows read nothing that another row writes") {
  const auto gpu = device.open();
  using S = Squares;
  for (const auto& [read, joins] : {std::pair{S::plain(1), true},
                                    {S::first_column(1), true},
                                    {S::transposed(1), false},
                                    {S::a_row_on(1), false},
                                    {S::packed_by_row(1), false},
                                    {S::first_row(1), false}}) {
    for (const bool writes_first : {true, false}) {
      CAPTURE(read.start, read.row, read.column, writes_first);
      Squares squares(0);
      const int before = device.counts() == nullptr ? 0 : device.counts()->groups.load();
      if (writes_first) squares.call(key_for<Neg>(), S::plain(1), S::transposed(0));
      squares.call(key_for<Add>(), S::plain(2), S::transposed(0), read);
      if (!writes_first) squares.call(key_for<Neg>(), S::plain(1), S::transposed(0));
      CHECK(squares.scene.difference_on(*gpu) == 0);
      if (const auto* counts = device.counts()) CHECK(counts->groups - before == int{joins});
    }
  }
}

DEVICE_CASE(chains, "random chains of maps, reductions and constants over shared memory") {
  const auto gpu = device.open();
  using S = Squares;
  // The first five can take a map's result, and the last four a reduction's.
  constexpr std::array views = {S::transposed,    S::a_row_on,     S::mirrored,     S::plain,    S::plain,
                                S::packed_by_row, S::first_column, S::first_column, S::first_row};
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Squares squares(seed);
    Random& random = squares.scene.random;
    const bool is_tame = seed % 4 == 0;  // so that a group reaches its greatest length
    const auto view = [&](Index low, Index high, Index square) {
      return views[static_cast<std::size_t>(is_tame ? (low == 0 ? 3 : 6) : pick(random, low, high))](square %
                                                                                                     3);
    };
    for (Index count = pick(random, 2, 18); count > 0; --count) {
      const Index to = pick(random, 0, 2);
      const S::View a = view(0, 8, to + 1);
      if (!is_tame && one_in(random, 4))
        squares.set_scalar(view(0, 8, pick(random, 0, 2)).start + pick(random, 0, 1) * S::side * S::side);
      if (one_in(random, 3)) {
        squares.call(one_in(random, 2) ? key_for<MaxOver>() : key_for<MinOver>(), view(5, 8, to), a);
      } else {
        const S::View out = view(0, 4, to);
        squares.call(one_in(random, 2) ? key_for<Add>() : key_for<Sub>(), out, a,
                     one_in(random, 3) ? out : view(0, 8, to + 2));
      }
    }
    REQUIRE(squares.scene.difference_on(*gpu) == 0);
  }
  if (const auto* counts = device.counts()) CHECK(counts->groups > 50);
}

}  // namespace
