// Attention on a device against the CPU's.
#include "devices.hpp"
#include "scene.hpp"

namespace {

using namespace conformance;
using namespace tg::detail;
using nests::one_in, nests::output;

struct Entry {
  KernelKey key;
  int gradient;
};

std::vector<Entry> entries() {
  std::vector<Entry> all;
  for (const DType dtype : {DType::f32, DType::f64}) {
    all.insert(all.end(), {{key_for<Attention>(dtype), none},
                           {key_for<AttentionGradients>(dtype), 0},
                           {key_for<AttentionGradients>(dtype), 1},
                           {key_for<AttentionGradients>(dtype), 2}});
  }
  return all;
}

/// The result of a nest, with the loops that it has.
RawView view_of_result(const Nest& nest) {
  RawView view{static_cast<std::byte*>(nest.out), nest.stored[max_operands], {}, {}};
  for (const Loop& loop : nest.loops) {
    if (loop.out == 0) continue;
    view.sizes.push_back(loop.range.size);
    view.strides.push_back(loop.out);
  }
  return view;
}

DEVICE_CASE(attention, "attention and its gradients, with odd sizes, several tiles, masks and dropout") {
  const auto gpu = device.open();
  struct Sizes {
    Index queries, keys, features, values;
  };
  constexpr Sizes cases[] = {{1, 1, 1, 1},       {5, 7, 3, 9},    {70, 70, 16, 16}, {33, 97, 64, 5},
                             {37, 35, 128, 128}, {64, 32, 7, 65}, {0, 5, 4, 4}};
  enum Pattern : std::uint8_t { causal, late, scattered, padded };
  unsigned seed = 0;
  for (const Entry& entry : entries()) {
    for (const auto& [queries, keys, features, values] : cases) {
      if (entry.key.out == DType::f64 && std::max(features, values) > 64) continue;
      for (const Pattern mask : {causal, late, scattered, padded}) {
        CAPTURE(entry.gradient, name_of(entry.key.out), queries, keys, features, values, mask, ++seed);
        Scene scene(seed);
        const int result = entry.gradient;  // none for the output, then q, k and v
        const Index of_q = result == 0, of_k = result == 1, of_v = result == 2, of_out = result == none;
        // The batch is a piece so far along that dropout counts past 2^32.
        Call call{{.loops = {{{2, Index{1} << 31, Index{1} << 32}, {1, 1, 1, 0, 0, 1}, 1},
                             {{queries, 3, queries + 4}, {1, 0, 0, keys, 0, 1}, of_out + of_q},
                             {{keys, 0, keys}, {0, 1, 1, 1, 0, 0}, of_k + of_v},
                             {{features, 0, features}, {1, 1, 0, 0, 0, 0}, of_q + of_k},
                             {{values, 0, values}, {0, 0, 1, 0, 0, 1}, of_out + of_v}}}};
        for (const int k : {0, 1, 2, 5})
          scene.attach(call.nest, k, stored_as(entry.key.in, seed / 3, scene.random), -4, 4);
        Array& seen = scene.add(DType::boolean, std::max<Index>(queries * keys, 1));
        for (Index i = 0; i < queries * keys; ++i) {
          const Index query = i / keys, key = i % keys;
          const bool holds = mask == causal ? key <= query
                             : mask == padded
                                 ? key <= query && key > keys / 2  // the first queries see nothing
                             : mask == late ? key >= query % keys
                                            : key == query % keys || seen.get(i) != 0;
          seen.set(i, holds ? 1 : 0);
        }
        Scene::point(call.nest, 3, seen);
        Scene::point(call.nest, 4, scene.add(DType::i64, 1));
        const Array& out = scene.attach(call.nest, output, entry.key.out);
        RawView gradients[3];
        if (result != none) {
          gradients[result] = view_of_result(call.nest);
          call.results = gradients;
        }
        call.value = one_in(scene.random, 2) ? 0.25 : 0;
        scene.call(entry.key, call);
        // Sums of about a hundred terms of size 1, in another order.
        REQUIRE(scene.difference_on(*gpu) <= 32 * epsilon_of(entry.key.out));
        for (Index i = 0; i < out.count(); ++i) {
          if (std::isnan(out.get(i))) FAIL("both sides give NaN");
        }
      }
    }
  }
}

}  // namespace
