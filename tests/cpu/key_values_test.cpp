// The pages of a cache, in each type that stores them, against the formula of attention.
#include <catch2/catch_template_test_macros.hpp>
#include <cmath>
#include <tgraph/cpu/key_values.hpp>

#include "nests.hpp"

namespace {

using namespace nests;
using tgraph::DType, tgraph::f32;

TEMPLATE_LIST_TEST_CASE("cached keys and values are attended to in each storage type", "", Archs) {
  using Cache = tgraph::detail::cpu::KeyValues<TestType>;
  using Floats = std::vector<f32, xsimd::aligned_allocator<f32, 64>>;
  for (unsigned seed = 0; seed < 45; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const DType stored = std::array{DType::f32, DType::bf16, DType::f16}[seed % 3];
    const Index features = pick(random, 1, 40), length = pick(random, 1, 150),
                rows = pick(random, 1, std::min<Index>(length, 16));
    const Index width = Cache::width_of(features), reach = pick(random, 0, 200);
    const auto floats = [&](Index count) {
      Floats made(static_cast<std::size_t>(count));
      for (f32& x : made) x = static_cast<f32>(pick(random, -999, 999)) / 997;
      return made;
    };
    const Floats keys = floats(length * features), values = floats(length * features),
                 queries = floats(rows * features);
    Cache cache(features, stored);
    // What is dropped must leave no trace.
    const Floats dropped(static_cast<std::size_t>(features), std::numeric_limits<f32>::infinity());
    for (Index t = 0; t < length + 3; ++t) cache.put(t, dropped.data(), 1, dropped.data(), 1);
    for (Index t = 0; t < length; ++t)
      cache.put(t, keys.data() + t * features, 1, values.data() + t * features, 1);
    std::vector<typename Cache::Sight> sights;
    for (Index last = length - rows; last < length; ++last)
      sights.push_back({std::max<Index>(last - reach, 0), last});
    Floats given = queries, sums = floats(rows * width),
           work = floats(Cache::page_floats(features, stored) + rows * Cache::work_floats);
    cache.attend(given.data(), sights, sums.data(), work.data());

    Index faults = 0;
    for (Index row = 0; const auto [first, last] : sights) {
      for (Index f = 0; f < features; ++f) {
        double total = 0, sum = 0;
        for (Index t = first; t <= last; ++t) {
          const f32* const key = keys.data() + t * features;
          const double weight =
              std::exp(std::inner_product(key, key + features, queries.data() + row * features, 0.0) /
                       std::sqrt(static_cast<double>(features)));
          total += weight;
          sum += weight * values.data()[t * features + f];
        }
        const double tolerance = stored == DType::f32 ? 1e-6 : stored == DType::f16 ? 1.0 / 1024 : 1.0 / 128;
        faults += std::abs(sums.data()[row * width + f] - sum / total) <= tolerance ? 0 : 1;
      }
      ++row;
    }
    CHECK(faults == 0);
  }
}

}  // namespace
