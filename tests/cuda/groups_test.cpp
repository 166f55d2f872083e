// That the calls of a chain share a launch, and then give the CPU's results.
#include "devices.hpp"
#include "scene.hpp"

namespace {

using namespace conformance;
using namespace tg::detail;
using nests::one_in, nests::output, nests::pick;

DEVICE_CASE(chains, "random chains of maps and row reductions, in any layouts") {
  const auto gpu = device.open();
  constexpr Index side = 128;
  struct View {
    Array* array;
    Index start, row, column;
  };
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Scene scene(seed);
    scene.chain_rank = 2;
    Random& random = scene.random;
    const auto matrix = [&]() -> View {
      Array* const array = &scene.add(DType::f32, side * side);
      if (one_in(random, 3)) return {array, 0, 1, side};
      return one_in(random, 2) ? View{array, 0, side, 1} : View{array, side - 1, side, -1};
    };
    const View matrices[] = {matrix(), matrix(), matrix()};
    const View statistic{&scene.add(DType::f32, side), 0, 1, 0}, gain{&scene.add(DType::f32, side), 0, 0, 1};
    const auto call = [&](KernelKey key, const View& out, const View& a, const View& b,
                          bool has_columns = true) {
      Call made{{.loops = {{{side}, {a.row, b.row}, out.row}}}};
      if (has_columns) made.nest.loops.push_back({{side}, {a.column, b.column}, out.column});
      Scene::point(made.nest, 0, *a.array, a.start);
      Scene::point(made.nest, 1, *b.array, b.start);
      Scene::point(made.nest, output, *out.array, out.start);
      scene.call(key, made);
    };
    const auto any = [&] { return matrices[pick(random, 0, 2)]; };
    // The longest take two launches.
    for (Index count = pick(random, 2, 18); count > 0; --count) {
      const View a = any(), out = any();
      if (seed % 4 != 0 && one_in(random, 3)) {
        call(one_in(random, 2) ? key_for<MaxOver>() : key_for<MinOver>(), statistic, a, a);
        if (one_in(random, 2)) call(key_for<Neg>(), statistic, statistic, statistic, false);
      } else {
        call(one_in(random, 2) ? key_for<Add>() : key_for<Sub>(), out, a,
             one_in(random, 2) ? statistic : gain);
      }
    }
    const int before = device.counts() == nullptr ? 0 : device.counts()->groups.load();
    REQUIRE(scene.difference_on(*gpu) == 0);
    if (const auto* counts = device.counts()) CHECK(counts->groups > before);
  }
}

}  // namespace
