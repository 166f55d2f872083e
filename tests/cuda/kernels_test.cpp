// Each CUDA kernel against the CPU's, on random nests.
#include <set>
#include <tgraph/cuda/reduce.hpp>

#include "devices.hpp"
#include "scene.hpp"

namespace {

using namespace conformance;
using namespace tg::detail;
using nests::drop_loops, nests::one_in, nests::outline, nests::output, nests::pick, nests::random_outline;
using tg::f32, tg::f64, tg::i64;

enum class Family : std::uint8_t { map, reduction, product, fold, lookup, line, generator, attention };

/// A row of the table of kernels.
struct Entry {
  KernelKey key;
  std::string_view name;
  Family family = Family::generator;
  int operands = 0;
  DType rest = DType::f32;  // of the operands after the first
};

std::vector<Entry> entries(Family wanted) {
  std::vector<Entry> all;
  for_each_kernel_type([&]<class O, class Out, class In>() {
    Entry entry{{op_info<O>.key, tg::dtype_of<Out>, tg::dtype_of<In>}, O::name};
    entry.rest = entry.key.in;
    if constexpr (O::elementwise) {
      entry = {entry.key, O::name, Family::map, O::arity, tg::dtype_of<typename O::template Rest<Out, In>>};
    } else if constexpr (std::same_as<O, Merge> || std::same_as<O, Pad>) {
      entry.family = Family::map;
      entry.operands = 1;
    } else if constexpr (std::same_as<O, Dot> || requires { O::reduction; }) {
      entry.family = Family::reduction;
      entry.operands = std::same_as<O, Dot> ? 2 : 1;
    } else if constexpr (std::same_as<O, Contract>) {
      entry.family = Family::product;
    } else if constexpr (std::derived_from<O, Fold>) {
      entry.family = Family::fold;
    } else if constexpr (std::derived_from<O, AlongLines>) {
      entry.family = Family::line;
    } else if constexpr (O::work == Work::lookup) {
      entry.family = Family::lookup;
    } else if constexpr (std::derived_from<O, AttentionOp>) {
      entry.family = Family::attention;
    }
    all.push_back(entry);
  });
  std::erase_if(all, [&](const Entry& entry) { return entry.family != wanted; });
  REQUIRE_FALSE(all.empty());
  return all;
}

/// Counts what the random nests have had, so that a change to their generator cannot hollow a case out.
struct Variety {
  int empty = 0, accumulated = 0, narrow = 0;

  void note(const Nest& nest) {
    empty += int{std::ranges::any_of(nest.loops, [](const Loop& loop) { return loop.range.size == 0; })};
    accumulated += int{nest.accumulate};
    narrow += int{std::ranges::any_of(nest.stored, is_narrow)};
  }
  [[nodiscard]] bool is_full() const { return empty > 0 && accumulated > 0 && narrow > 0; }
};

DEVICE_CASE(whole_table, "the table has a kernel for each of the CPU's, and the cases here cover it") {
  const auto gpu = device.open();
  const auto keys = [](const auto& table) {
    std::set<std::tuple<std::uint64_t, DType, DType>> all;
    for (const auto& row : table) all.emplace(row.key.op, row.key.out, row.key.in);
    return all;
  };
  auto listed = keys(gpu->kernels());
  CHECK(std::erase_if(listed, [](const auto& key) { return std::get<0>(key) == key_of("hypotenuse"); }) == 2);
  CHECK((listed == keys(cpu::all_kernels())));
  for (const Entry& entry : entries(Family::generator))
    CHECK(std::set<std::string_view>{Constant::name, Iota::name, Key::name, Uniform::name}.contains(
        entry.name));
}

DEVICE_CASE(maps, "maps and copies") {
  const auto gpu = device.open();
  const std::set<std::string_view> approximate = {
      Exp::name,           Log::name, Tanh::name, Sigmoid::name, Erf::name,   Rsqrt::name, GeluTanh::name,
      GeluTanhSlope::name, Sin::name, Cos::name,  Pow::name,     Log1p::name, Expm1::name};
  Variety variety;
  unsigned seed = 0;
  for (const Entry& entry : entries(Family::map)) {
    for (int round = 0; round < 18; ++round, ++seed) {
      CAPTURE(entry.name, name_of(entry.key.in), name_of(entry.key.out), seed);
      Scene scene(seed);
      Call call{random_outline(scene.random, seed)};
      for (int k = 0; k < max_streams; ++k) {
        drop_loops(call.nest, k, scene.random, k < entry.operands ? 4 : 1);
        if (k < entry.operands)
          scene.attach(call.nest, k, stored_as(k == 0 ? entry.key.in : entry.rest, seed, scene.random));
      }
      const DType result =
          scene.attach(call.nest, output, stored_as(entry.key.out, seed, scene.random)).dtype;
      scene.call(entry.key, call);
      variety.note(call.nest);
      // Both sides' functions are good to a few units in the last place, which may tip a rounding to 16 bits.
      const double tolerance =
          !approximate.contains(entry.name) ? 0 : epsilon_of(result) * (is_narrow(result) ? 1 : 16);
      REQUIRE(scene.difference_on(*gpu) <= tolerance);
    }
  }
  CHECK(variety.is_full());
}

DEVICE_CASE(generators, "constants, indices, keys and random numbers, of pieces that lie past 2^32 too") {
  const auto gpu = device.open();
  unsigned seed = 0;
  for (const Entry& entry : entries(Family::generator)) {
    for (int round = 0; round < 24; ++round, ++seed) {
      CAPTURE(entry.name, name_of(entry.key.out), seed);
      Scene scene(seed);
      Call call{entry.name == Iota::name ? outline({pick(scene.random, 0, 1500)})
                                         : random_outline(scene.random, seed)};
      if (entry.name == Key::name) call.nest.loops = {};
      bool is_far = round % 2 == 0 && entry.key.out != DType::i32;
      for (Loop& loop : call.nest.loops) {
        const Index offset = std::exchange(is_far, false) ? (Index{1} << 33) + 5 : pick(scene.random, 0, 1);
        loop = {{loop.range.size, offset, offset + loop.range.size}, {}, 1};
      }
      if (entry.name == Uniform::name) Scene::point(call.nest, 0, scene.add(DType::i64, 1));
      call.value = round % 4;
      call.integer = entry.key.out == DType::i64 ? (i64{1} << 62) + round : round % 4;
      call.stream = round;
      scene.attach(call.nest, output, entry.key.out);
      scene.call(entry.key, call);
      REQUIRE(scene.difference_on(*gpu) == 0);
    }
  }
}

DEVICE_CASE(reductions, "reductions and dot products") {
  const auto gpu = device.open();
  Variety variety;
  unsigned seed = 0;
  for (const Entry& entry : entries(Family::reduction)) {
    for (int round = 0; round < 48; ++round, ++seed) {
      CAPTURE(entry.name, name_of(entry.key.out), seed);
      Scene scene(seed);
      Call call{random_outline(scene.random, seed)};
      drop_loops(call.nest, output, scene.random, 2);
      for (int k = 0; k < max_streams; ++k) {
        drop_loops(call.nest, k, scene.random, k < entry.operands ? 8 : 1);
        if (k >= entry.operands) continue;
        Array& in = scene.attach(call.nest, k, stored_as(entry.key.in, seed, scene.random));
        // So that a product is exact in any order.
        for (Index i = 0; entry.name == ProductOver::name && i < in.count(); ++i)
          in.set(i, in.get(i) < 0 ? -1 : 1);
        if (is_floating(entry.key.in) && one_in(scene.random, 5))
          in.set(pick(scene.random, 0, in.count() - 1), std::numeric_limits<f32>::quiet_NaN());
      }
      scene.attach(call.nest, output, entry.key.out);
      scene.call(entry.key, call);
      variety.note(call.nest);
      REQUIRE(scene.difference_on(*gpu) == 0);
    }
  }
  CHECK(variety.is_full());
}

DEVICE_CASE(long_reductions, "a long reduction goes in parts, along rows or columns") {
  const auto gpu = device.open();
  int runs = 0;
  for (const KernelKey key : {key_for<SumOver>(), key_for<MaxOver>(DType::i64), key_for<Dot>(DType::f64)}) {
    for (const auto& [kept, terms] : {std::pair<Index, Index>{1, 100'003}, {3, 40'001}, {37, 3001}}) {
      for (const bool by_rows : {true, false}) {
        if (by_rows && kept == 37) continue;  // a block takes such a row alone
        CAPTURE(name_of(key.out), kept, terms, by_rows);
        Scene scene(static_cast<unsigned>(++runs));
        const Index across = by_rows ? terms : 1, along = by_rows ? 1 : kept;
        Call call{
            {.loops = {{{kept}, {across, across}, 1}, {{terms}, {along, along}, 0}}, .accumulate = by_rows}};
        const Index largest = key.out == DType::i64 ? 1 << 24 : 12;
        for (const int k : {0, 1})
          Scene::point(call.nest, k, scene.add(key.in, kept * terms, -largest, largest));
        Scene::point(call.nest, output, scene.add(key.out, kept));
        scene.call(key, call);
        REQUIRE(scene.difference_on(*gpu) == 0);
      }
    }
  }
  if (const auto* counts = device.counts()) CHECK(counts->launches == 2 * runs);
}

DEVICE_CASE(folds, "folds, with taps, strides and borders") {
  const auto gpu = device.open();
  unsigned seed = 0;
  for (const Entry& entry : entries(Family::fold)) {
    for (int round = 0; round < 40; ++round, ++seed) {
      CAPTURE(entry.name, name_of(entry.key.out), seed);
      Scene scene(seed);
      const auto any = [&](Index low, Index high) { return pick(scene.random, low, high); };
      const Index wide = any(1, 9), narrow = any(1, 6), taps = any(1, 3), rest = any(1, 40);
      Call call{{.loops = {{{wide}, {rest}, rest}, {{rest}, {1}, 1}}, .accumulate = one_in(scene.random, 2)}};
      call.folded = {{.size = narrow, .shift = any(-3, 3)}};
      if (entry.name == Surround::name) call.value = -2;
      if (entry.name == Fold::name && round % 4 != 0) {
        call.nest.loops.push_back({{taps}, {narrow * rest}, 0});
        call.folded = {{0, 2, narrow, any(1, 3), any(-2, 2), any(-3, 3)}};
      }
      Scene::point(call.nest, 0, scene.add(entry.key.in, taps * narrow * rest));
      Scene::point(call.nest, output, scene.add(entry.key.out, wide * rest));
      scene.call(entry.key, call);
      REQUIRE(scene.difference_on(*gpu) == 0);
    }
  }
}

DEVICE_CASE(lookups, "gather and scatter, with repeated indices and pieces of the table") {
  const auto gpu = device.open();
  Variety variety;
  unsigned seed = 0;
  for (const Entry& entry : entries(Family::lookup)) {
    const bool scatters = entry.name == Scatter::name;
    for (int round = 0; round < 80; ++round, ++seed) {
      CAPTURE(entry.name, name_of(entry.key.out), seed);
      Scene scene(seed);
      Random& random = scene.random;
      Call call{random_outline(random, seed)};
      const int table = scatters ? output : 0;
      drop_loops(call.nest, table, random, 2);
      drop_loops(call.nest, 1, random, 2);
      drop_loops(call.nest, 2, random, 1);
      const Index global = pick(random, 1, 7), offset = one_in(random, 2) ? 0 : pick(random, 0, global);
      Loop rows{{pick(random, one_in(random, 2) ? global - offset : 0, global - offset), offset, global}};
      nests::stride(rows, table) = 1;
      call.indexed = static_cast<int>(pick(random, 0, call.nest.loops.size()));
      call.nest.loops.insert(call.indexed, rows);
      scene.attach(call.nest, 0, scatters ? entry.key.in : stored_as(entry.key.in, seed, random));
      scene.attach(call.nest, 1, DType::i64, 0, global - 1);
      scene.attach(call.nest, output, entry.key.out);
      scene.call(entry.key, call);
      variety.note(call.nest);
      REQUIRE(scene.difference_on(*gpu) == 0);
      REQUIRE_FALSE(scene.fault.has_value());
    }
  }
  CHECK(variety.is_full());
}

DEVICE_CASE(lines, "running sums and sorting") {
  const auto gpu = device.open();
  unsigned seed = 0;
  for (const Entry& entry : entries(Family::line)) {
    for (int round = 0; round < 10; ++round, ++seed) {
      CAPTURE(entry.name, name_of(entry.key.in), seed);
      Scene scene(seed);
      const auto loop = [&](Index most) { return Loop{{pick(scene.random, 0, most)}, {1}, 1}; };
      Call call{.nest = {.loops = {loop(4), loop(90), loop(20)}}, .indexed = round % 3};
      scene.attach(call.nest, 0, entry.key.in);
      scene.attach(call.nest, output, entry.key.out);
      scene.call(entry.key, call);
      REQUIRE(scene.difference_on(*gpu) <= (is_floating(entry.key.out) ? 16 * epsilon_of(entry.key.out) : 0));
    }
  }
}

DEVICE_CASE(bad_lookups, "an index outside the table is a fault, even if the table has no rows") {
  const auto gpu = device.open();
  for (const auto& [index, rows] : {std::pair<Index, Index>{3, 3}, {-1, 3}, {0, 0}}) {
    CAPTURE(index, rows);
    Scene scene(0);
    Call call{.nest = {.loops = {{{rows, 0, rows}, {1}, 0}, {{2}, {0, 1}, 1}}}, .indexed = 0};
    Scene::point(call.nest, 0, scene.add(DType::f32, 3));
    Scene::point(call.nest, 1, scene.add(DType::i64, 2, index, index));
    Scene::point(call.nest, output, scene.add(DType::f32, 2));
    scene.call(key_for<Gather>(), call);
    scene.run_on(*gpu);
    REQUIRE(scene.fault.has_value());
    CHECK((scene.fault->index == index && scene.fault->size == rows));
  }
}

DEVICE_CASE(strided_products, "contractions with any loops, strides, storage and addend") {
  Variety variety;
  unsigned seed = 0;
  for (const Products products : {Products::f32, Products::tf32, Products::bf16, Products::f16}) {
    const auto gpu = device.open(products);
    for (const Entry& entry : entries(Family::product)) {
      for (int round = 0; round < 60; ++round, ++seed) {
        CAPTURE(products, name_of(entry.key.out), seed);
        Scene scene(seed);
        Random& random = scene.random;
        Call call{random_outline(random, seed)};
        const bool has_addend = one_in(random, 2);
        for (Loop& loop : call.nest.loops) {
          if (const Index lacks = pick(random, -1, 2); lacks < 2)
            nests::stride(loop, static_cast<int>(lacks)) = 0;
          if (!has_addend || loop.out == 0 || one_in(random, 2)) loop.in[2] = 0;
        }
        for (int k = 0; k < (has_addend ? 3 : 2); ++k)
          scene.attach(call.nest, k, stored_as(entry.key.in, seed, random));
        scene.attach(call.nest, output, entry.key.out);
        scene.call(entry.key, call);
        variety.note(call.nest);
        REQUIRE(scene.difference_on(*gpu) == 0);
      }
    }
  }
  CHECK(variety.is_full());
  if (const auto* counts = device.counts())
    CHECK((counts->gemms > 50 && counts->gemms < static_cast<int>(seed) - 50));
}

DEVICE_CASE(matrix_products, "matrices go to cuBLAS, with any transposes, a batch and a bias") {
  int runs = 0, biases = 0;
  for (const auto& [products, dtype] : {std::pair{Products::f32, DType::f32},
                                        {Products::f32, DType::f64},
                                        {Products::tf32, DType::f32},
                                        {Products::bf16, DType::f32},
                                        {Products::bf16, DType::bf16},
                                        {Products::f16, DType::f16}}) {
    const auto gpu = device.open(products);
    for (unsigned form = 0; form < 48; ++form) {
      CAPTURE(products, name_of(dtype), form);
      Scene scene(static_cast<unsigned>(++runs));
      // Tensor cores want multiples of 8, so both kinds of size matter.
      const bool is_even = one_in(scene.random, 2);
      const Index batch = form / 8 % 2 == 0 ? 1 : 3, m = is_even ? 40 : 35, n = is_even ? 16 : 9,
                  k = is_even ? 24 : 37;
      Call call{matrix_product(batch, m, n, k, form % 8)};
      call.nest.accumulate = one_in(scene.random, 2);
      Scene::point(call.nest, 0, scene.add(dtype, batch * m * k));
      Scene::point(call.nest, 1, scene.add(dtype, batch * k * n));
      const DType result = compute_type(dtype);
      Scene::point(call.nest, output, scene.add(result, batch * m * n));
      if (form >= 16) {  // from 32 on, not aligned as the epilogue needs
        for (Loop& loop : call.nest.loops) loop.in[2] = loop.out == 1 ? 1 : 0;
        Scene::point(call.nest, 2, scene.add(result, m + 1), form / 32);
        biases += int{form < 32 && result == DType::f32};
      }
      scene.call(key_for<Contract>(result), call);
      REQUIRE(scene.difference_on(*gpu) == 0);
    }
  }
  if (const auto* counts = device.counts()) CHECK((counts->gemms == runs && counts->biases == biases));
}

DEVICE_CASE(vector_products, "a product with a vector adds its bias apart") {
  for (const auto& [n, k] : {std::pair<Index, Index>{1, 8}, {8, 1}}) {
    CAPTURE(n, k);
    Scene scene(0);
    Call call{matrix_product(1, k == 1 ? 8 : 1, n, k, 0)};
    call.nest.loops[2].in[2] = 1;
    for (const int tensor : {0, 1, 2, output}) Scene::point(call.nest, tensor, scene.add(DType::f32, 64));
    scene.call(key_for<Contract>(), call);
    CHECK(scene.difference_on(*device.open()) == 0);
  }
  if (const auto* counts = device.counts()) CHECK((counts->gemms == 2 && counts->biases == 0));
}

DEVICE_CASE(rounded_products, "products keep every bit of f32 unless they are asked to round") {
  constexpr f32 given = 1 + 0x1p-9F + 0x1p-13F;
  const auto product = [&](Products products) {
    Scene scene(0);
    Call call{matrix_product(1, 64, 64, 64, 0)};
    Array& a = scene.add(DType::f32, 64 * 64);
    for (Index i = 0; i < a.count(); ++i) a.set(i, given);
    Scene::point(call.nest, 0, a);
    Scene::point(call.nest, 1, scene.add(DType::f32, 64 * 64, 4, 4));
    Scene::point(call.nest, output, scene.add(DType::f32, 64 * 64));
    scene.call(key_for<Contract>(), call);
    return static_cast<f32>(scene.run_on(*device.open(products)).back().get(77) / 64);
  };
  CHECK(product(Products::f32) == given);
  CHECK(product(Products::f16) == 1 + 0x1p-9F);
  CHECK(product(Products::bf16) == 1);
  // cuBLAS is free not to use TF32.
  CHECK(std::set{given, 1 + 0x1p-9F}.contains(product(Products::tf32)));
}

}  // namespace
