// Attention on a device against the CPU's.
#include "devices.hpp"
#include "models.hpp"
#include "scene.hpp"
#include "support/random_graph.hpp"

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
                             {37, 35, 128, 128}, {64, 32, 7, 65}, {0, 5, 4, 4},     {19, 35, 256, 130}};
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

enum class Mask : std::uint8_t { causal, all, scattered, padded };
enum class Layout : std::uint8_t { packed, wide, random };

/// Attention over [batch, head, group], whose groups share their keys.
struct Shapes {
  Index batch, heads, groups, queries, offset, keys, features, values;
  Mask mask;
  Layout layout;
  unsigned gradients = 7;  // a bit for each of q, k and v
  Index shift = 0;         // of q up and of k down, in quarters
};

/// The forward call, and then one for all the gradients.
class AttentionScene : public Scene {
 public:
  AttentionScene(const Shapes& s, DType type, unsigned seed) : Scene(seed), s_(s), type_(type) {
    Call call{{.loops = {{{s.batch}, {1, 1, 1, 0, 0, 1}},
                         {{s.heads}, {1, 1, 1, 0, 0, 1}},
                         {{s.groups}, {1, 0, 0, 0, 0, 1}},
                         {{s.queries, s.offset, s.offset + s.queries}, {1, 0, 0, 0, 0, 1}},
                         {{s.keys, 0, s.keys}, {0, 1, 1, 0, 0, 0}},
                         {{s.features}, {1, 1, 0, 0, 0, 0}},
                         {{s.values}, {0, 0, 1, 0, 0, 1}}}}};
    for (const int k : {0, 1, 2, 5}) place(call.nest, k, k < 2 && s.shift == 0 ? 8 : 4);
    add_mask(call);
    point(call.nest, 4, add(DType::i64, 1));
    const auto with_result = [&, nest = call.nest](int row, int column) {
      Nest made = nest;
      for (const int f : {0, 1, 2, row, column}) made.loops[f].out = 1;
      place(made, output, 4);
      ++results;
      return made;
    };
    call.nest = with_result(query, value);
    this->call(key_for<Attention>(), call);
    for (int r = 2; r >= 0; --r) {
      if ((s.gradients >> static_cast<unsigned>(r) & 1U) != 0)
        gradients_[r] = view_of_result(with_result(r == 0 ? query : key, r == 2 ? value : feature));
    }
    call.results = gradients_;
    this->call(key_for<AttentionGradients>(), call);
  }

  std::size_t results = 0;  // they are the last arrays, and the output is the first of them

 private:
  enum Along : std::uint8_t { query = 3, key, feature, value };

  /// Unless it is random: [batch, row, head, group, column], with room for two more tensors after each row.
  void place(Nest& nest, int tensor, Index largest) {
    const Index middle = tensor == 0 ? s_.shift : tensor == 1 ? -s_.shift : 0;
    const Index low = middle - largest, high = middle + largest;
    if (s_.layout == Layout::random) {
      attach(nest, tensor, one_in(random, 2) ? type_ : DType::f32, low, high);
      return;
    }
    Index count = 1;
    for (const int f : {6, 5, 2, 1, 4, 3, 0}) {
      if (f == key) count *= 3;
      Index& stride = nests::stride(nest.loops[f], tensor);
      if (stride != 0) stride = std::exchange(count, count * nest.loops[f].range.size);
    }
    point(nest, tensor, add(s_.layout == Layout::packed ? type_ : DType::f32, count, low, high));
  }

  /// In the last two kinds, some queries see nothing.
  void add_mask(Call& call) {
    const bool is_padded = s_.mask == Mask::padded;
    call.nest.loops[is_padded ? 0 : query].in[3] = s_.keys;
    call.nest.loops[key].in[3] = 1;
    Array& seen = add(DType::boolean, (is_padded ? s_.batch : s_.queries) * s_.keys);
    for (Index i = 0; i < seen.count(); ++i) {
      const Index row = i / s_.keys, column = i % s_.keys;
      const bool holds = s_.mask == Mask::causal      ? column <= s_.offset + row
                         : s_.mask == Mask::scattered ? row % 7 != 3 && column >= row && seen.get(i) != 0
                                                      : !is_padded || column < row * s_.keys / s_.batch;
      seen.set(i, holds ? 1 : 0);
    }
    point(call.nest, 3, seen);
    call.integer = static_cast<i64>(s_.mask == Mask::causal ? Visible::causal
                                    : s_.mask == Mask::all  ? Visible::all
                                                            : Visible::unknown);
  }

  Shapes s_;
  DType type_;
  RawView gradients_[3];
};

/// Checks each against the CPU, and whether cuDNN had a part in it.
void check_in_16_bits(const TestDevice& device, bool uses_cudnn, std::initializer_list<Shapes> cases) {
  if (!device.has_cudnn()) SKIP("this build has no cuDNN");
  unsigned seed = 0;
  for (const Shapes& shapes : cases) {
    CAPTURE(seed);
    const DType type = seed % 3 == 2 ? DType::f16 : DType::bf16;
    // The CPU writes only f32, which holds the same numbers.
    AttentionScene scene(shapes, type, seed), wide(shapes, DType::f32, seed);
    ++seed;
    const std::vector<Array> tiled = scene.run_on(*device.open());
    const std::vector<Array> found =
        scene.run_on(*device.open(type == DType::f16 ? Products::f16 : Products::bf16));
    // cuDNN rounds the weights to 16 bits, and the tiled kernel does not.
    for (std::size_t i = 1; i <= scene.results; ++i) {
      const bool is_output = i == scene.results;
      // Not every GPU has a backward pass for wider heads.
      if (is_output || std::max(shapes.features, shapes.values) <= 128)
        CHECK((found[found.size() - i].bytes != tiled[tiled.size() - i].bytes) == uses_cudnn);
    }
    CHECK(wide.difference_from(found) <= 2 * epsilon_of(type));
    CHECK(wide.difference_from(tiled) <= epsilon_of(type) / 2);
  }
}

DEVICE_CASE(cudnn_causal, "cuDNN takes causal attention, whole or a chunk of queries, with any layout") {
  check_in_16_bits(device, true,
                   {{2, 3, 1, 130, 0, 130, 64, 64, Mask::causal, Layout::packed},
                    {2, 3, 1, 35, 0, 35, 16, 24, Mask::causal, Layout::wide},
                    {3, 2, 2, 20, 30, 70, 8, 8, Mask::causal, Layout::random},
                    {1, 2, 9, 64, 64, 256, 8, 8, Mask::causal, Layout::packed},
                    {2, 1, 1, 2, 8, 20, 8, 16, Mask::causal, Layout::packed}});
}

DEVICE_CASE(cudnn_heads, "cuDNN takes wide heads, groups of queries, and some of the gradients") {
  check_in_16_bits(device, true,
                   {{3, 4, 2, 24, 0, 24, 128, 128, Mask::causal, Layout::packed},
                    {1, 2, 1, 40, 0, 40, 256, 256, Mask::causal, Layout::packed},
                    {1, 1, 1, 33, 0, 140, 24, 72, Mask::all, Layout::wide, 2},
                    {3, 5, 1, 9, 0, 11, 8, 8, Mask::all, Layout::random, 5}});
}

DEVICE_CASE(cudnn_masks, "cuDNN takes any other mask as a bias, and a query that sees no key gives 0") {
  check_in_16_bits(device, true,
                   {{2, 2, 1, 150, 0, 203, 16, 16, Mask::scattered, Layout::packed},
                    {4, 3, 1, 21, 0, 37, 32, 32, Mask::padded, Layout::wide},
                    {2, 1, 1, 30, 5, 20, 8, 8, Mask::causal, Layout::random}});
}

DEVICE_CASE(cudnn_refusals, "the tiled kernel takes the sizes that cuDNN does not") {
  check_in_16_bits(device, false,
                   {{2, 2, 1, 20, 0, 20, 12, 8, Mask::causal, Layout::packed},
                    {2, 1, 2, 5, 0, 1, 8, 8, Mask::all, Layout::wide},
                    {2, 1, 1, 9, 0, 9, 8, 3, Mask::scattered, Layout::random}});
}

DEVICE_CASE(cudnn_low_scores,
            "scores near -100 give finite gradients, whatever part of a tile the keys fill") {
  check_in_16_bits(device, true,
                   {{1, 2, 1, 9, 55, 64, 128, 8, Mask::causal, Layout::packed, 7, 12},
                    {1, 2, 1, 9, 0, 64, 128, 8, Mask::all, Layout::packed, 7, 12},
                    {1, 2, 1, 9, 0, 100, 128, 8, Mask::scattered, Layout::packed, 7, 12}});
  check_in_16_bits(device, false,
                   {{1, 2, 1, 1, 0, 128, 128, 8, Mask::all, Layout::packed, 7, 12},
                    {1, 2, 1, 9, 0, 64, 128, 8, Mask::scattered, Layout::packed, 7, 12}});
}

struct Head : tg::Dim<"head"> {};
struct Group : tg::Dim<"group"> {};
struct Operands {
  BOOST_HANA_DEFINE_STRUCT(Operands, (Value<f32, Batch, Row, Head, Group, Column>, q),
                           (Value<f32, Batch, OtherRow, Head, Column>, k),
                           (Value<f32, Batch, OtherRow, Head, Column>, v));
};

constexpr Value<f32> grouped(Operands w, Value<f32, Row, Column> slopes) {
  return tg::chunked<Row>(slopes, tg::Setting{"chunk", 64}, [&] {
    const auto q = tg::shard_tensor<Line, S<Row>>(w.q * 16);
    return tg::sum(slopes * tg::attention<Column, OtherRow>(q, w.k, w.v, tg::causal_mask<Row, OtherRow>(q),
                                                            tg::Setting{"dropout", 0}));
  });
}

/// The weights after three steps, of which the last is replayed if there is one rank.
Numbers trained(const tg::Options& options) {
  const tg::Optimizer optimizer = tg::Sgd{.lr = 0x1p-7};
  conformance::Run run(build_graph<grouped>(true), &optimizer, options);
  const Numbers before = run.masters();
  auto slopes = sample<f32, Row, Column>({40, 16});
  const RawView inputs[] = {dense_view(slopes.values().data(), DType::f32, {40, 16})};
  for (int step = 0; step < 3; ++step) run.bound.train(inputs, 1, true);
  Numbers moves = run.masters();
  for (std::size_t i = 0; i < moves.size(); ++i) moves[i] = (moves[i] - before[i]) * 0x1p7;
  return moves;
}

DEVICE_CASE(cudnn_training,
            "a model trains through cuDNN, in chunks and shards of queries, and repeats bit for bit") {
  if (!device.has_cudnn()) SKIP("this build has no cuDNN");
  const tg::Sizes sizes = {tg::size<Batch>(3), tg::size<Row>(40), tg::size<Head>(2), tg::size<Group>(2),
                           tg::size<Column>(16)};
  const auto exact = device.open(), rounding = device.open(Products::bf16);
  for (const auto& [mesh, chunk, rate] :
       {std::tuple{"x=1", 64.0, 0.0}, {"x=1", 16, 0}, {"x=2", 64, 0}, {"x=1", 64, 0.5}}) {
    CAPTURE(mesh, chunk, rate);
    const auto on = [&, mesh = mesh, chunk = chunk, rate = rate](const std::shared_ptr<tg::Accelerator>& gpu,
                                                                 DType dtype = DType::bf16) {
      return on_ranks(mesh, sizes, [&](tg::Options options, int /*rank*/) {
        options.accelerator = gpu;
        options.dtype = dtype;
        options.settings = {{"chunk", chunk}, {"dropout", rate}};
        return trained(options);
      })[0];
    };
    const Numbers found = on(rounding);
    CHECK(support::difference({on(nullptr)}, {found}) < 2 * epsilon_of(DType::bf16));
    CHECK(found == on(rounding));
    CHECK((on(rounding, DType::f32) != on(exact, DType::f32)) == (rate == 0));
  }
}

using Rows = Value<f32, Row, Column>;
template <int Kind>
constexpr auto masked(Rows x) {
  const auto keys = tg::rename<Row, OtherRow>(x);
  const auto attend = [&](auto... mask) { return tg::attention<Column, OtherRow>(x, keys, keys, mask...); };
  const auto query = tg::iota<Row>(x);
  const auto key = tg::iota<OtherRow>(x);
  if constexpr (Kind == 0) return attend();
  if constexpr (Kind == 1) return attend(tg::causal_mask<Row, OtherRow>(x));
  if constexpr (Kind == 2) return attend(key <= query);
  if constexpr (Kind == 3) return attend(tg::causal_mask<OtherRow, Row>(x));
  if constexpr (Kind == 4) return attend(query > key);
  if constexpr (Kind == 5) return attend(query + 1 >= key);
  if constexpr (Kind == 6) return attend(tg::full<bool, Row>(x, false));
}

TEST_CASE("attention knows a mask that is causal or hides nothing, and takes no other for one") {
  const auto visible = [](const Graph& graph) {
    return std::ranges::find_if(graph.nodes, is_op<Attention>)->attrs.as<AttentionSettings>().visible;
  };
  CHECK(visible(build_graph<masked<0>>(false)) == Visible::all);
  CHECK(visible(build_graph<masked<1>>(false)) == Visible::causal);
  CHECK(visible(build_graph<masked<2>>(false)) == Visible::causal);
  for (const Graph& graph : {build_graph<masked<3>>(false), build_graph<masked<4>>(false),
                             build_graph<masked<5>>(false), build_graph<masked<6>>(false)})
    CHECK(visible(graph) == Visible::unknown);
}

}  // namespace
