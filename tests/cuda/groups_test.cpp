// Which calls share a generated kernel, and that they then give the CPU's results.
#include "devices.hpp"
#include "gpu.hpp"
#include "scene.hpp"

namespace {

using namespace conformance;
using namespace tg::detail;
using nests::one_in, nests::output, nests::pick;
using tg::f32;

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
  const auto gpu = device.open_fusing();
  using S = Squares;
  for (const auto& [read, joins] : {std::pair{S::plain(1), true},
                                    {S::first_column(1), false},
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
      if (const auto* counts = device.counts()) CHECK(counts->groups - before == (joins ? 1 : 2));
    }
  }
}

DEVICE_CASE(chains, "random chains of maps, reductions and constants over shared memory") {
  const auto gpu = device.open_fusing();
  using S = Squares;
  // The first five can take a map's result, and the last four a reduction's.
  constexpr std::array views = {S::transposed,    S::a_row_on,     S::mirrored,     S::plain,    S::plain,
                                S::packed_by_row, S::first_column, S::first_column, S::first_row};
  for (unsigned seed = 0; seed < 16; ++seed) {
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
  if (const auto* counts = device.counts()) CHECK(counts->groups > 30);
}

/// Calls over one matrix, each with a result of its own.
class Sheet {
 public:
  struct Tensor {
    Array* array;
    Index row, column;
  };

  /// `pitch` is from one row to the next.
  Sheet(Index rows, Index columns, Index pitch) : rows_(rows), columns_(columns), pitch_(pitch) {}

  Tensor matrix(DType dtype) { return {&scene.add(dtype, (rows_ - 1) * pitch_ + columns_), pitch_, 1}; }
  Tensor of_rows(DType dtype, Index low = -12, Index high = 12) {
    return {&scene.add(dtype, rows_, low, high), 1, 0};
  }
  Tensor of_columns(DType dtype) { return {&scene.add(dtype, columns_), 0, 1}; }

  Tensor call(KernelKey key, Tensor out, const std::vector<Tensor>& in, bool accumulate = false) {
    Call call{.nest = {.loops = {{{rows_, 3, rows_ + 3}, {}, out.row}}, .accumulate = accumulate}};
    Loop columns{{columns_, 2, columns_ + 5}, {}, out.column};
    Scene::point(call.nest, output, *out.array);
    for (int k = 0; const Tensor& operand : in) {
      call.nest.loops[0].in[k] = operand.row;
      columns.in[k] = operand.column;
      Scene::point(call.nest, k++, *operand.array);
    }
    if (out.column != 0 || columns.in[0] != 0) call.nest.loops.push_back(columns);
    call.indexed = 1;
    scene.call(key, call);
    return out;
  }

  Scene scene{0};

 private:
  Index rows_, columns_, pitch_;
};

/// So that a machine with no GPU still finds what only NVRTC refuses.
void check_sources([[maybe_unused]] const TestDevice& device) {
#ifdef TGRAPH_TESTS_HAVE_CUDA
  if (device.counts() == nullptr) return;
  CHECK_FALSE(device.counts()->sources.empty());
  for (const std::string& source : device.counts()->sources) CHECK(compiled_for_gpu(source) > 0);
#endif
}

DEVICE_CASE(shapes, "one kernel takes maps and both kinds of reduction, for rows of any length") {
  const auto gpu = device.open_fusing();
  if (auto* counts = device.counts()) counts->keeps_sources = true;
  constexpr std::array types = {DType::f32, DType::bf16, DType::f16};
  std::size_t turn = 0;
  for (const auto& [rows, columns, pitch] : {std::array<Index, 3>{700, 4, 4},
                                             {301, 7, 7},
                                             {90, 33, 40},
                                             {1, 300, 300},
                                             {37, 768, 768},
                                             {11, 2050, 2052},
                                             {6, 8192, 8192},
                                             {64, 16390, 16392}}) {
    const DType dtype = types[turn++ % 3];
    CAPTURE(rows, columns, name_of(dtype));
    Sheet s(rows, columns, pitch);
    const auto x = s.matrix(dtype), gain = s.of_columns(dtype);
    const auto top = s.call(key_for<MaxOver>(), s.of_rows(DType::f32), {x});
    const auto half = s.call(key_for<Minimum>(), s.of_rows(dtype), {top, s.of_rows(dtype)});
    const auto shifted = s.call(key_for<Sub>(), s.matrix(dtype), {x, half});
    const auto total = s.call(key_for<Dot>(), s.of_rows(DType::f32), {shifted, gain}, true);
    s.call(key_for<Maximum>(), s.matrix(DType::f32), {shifted, total}, true);
    const auto picked = s.call(key_for<Mul>(), s.matrix(DType::f32), {shifted, gain});
    s.call(key_for<Scatter>(), picked, {top, s.of_rows(DType::i64, 0, columns + 4)}, true);
    if (columns <= 8192) {
      s.call(key_for<SumOver>(), s.of_columns(DType::f32), {picked}, true);
      s.call(key_for<Dot>(), s.of_columns(DType::f32), {x, shifted});
    }
    const int before = device.counts() == nullptr ? 0 : device.counts()->groups.load();
    CHECK(s.scene.difference_on(*gpu) == 0);
    CHECK_FALSE(s.scene.fault.has_value());
    if (const auto* counts = device.counts()) CHECK(counts->groups - before == 1);
  }
  check_sources(device);
}

DEVICE_CASE(formulas, "every op that a kernel can hold gives the CPU's values there") {
  const auto gpu = device.open_fusing();
  if (auto* counts = device.counts()) counts->keeps_sources = true;
  Sheet s(5, 5001, 5004);
  const std::array numbers = {s.matrix(DType::f32), s.of_columns(DType::f32), s.of_rows(DType::f32)};
  const std::array truths = {s.matrix(DType::boolean), s.of_columns(DType::boolean)};
  constexpr f32 infinity = std::numeric_limits<f32>::infinity();
  for (Index i = 0; const f32 odd : {infinity, -infinity, infinity - infinity, -0.0F})
    numbers[0].array->set(i++, odd);
  int ops = 0;
  for_each_kernel_type([&]<class O, class Out, class In>() {
    constexpr bool are_held = (std::same_as<Out, f32> || std::same_as<Out, bool>) &&
                              (std::same_as<In, f32> || std::same_as<In, bool>);
    if constexpr (O::elementwise && are_held) {
      std::vector<Sheet::Tensor> in;
      for (std::size_t k = 0; k < O::arity; ++k)
        in.push_back(std::same_as<In, bool> && (k == 0 || O::arity == 2) ? truths.at(k) : numbers.at(k));
      s.call({op_info<O>.key, tg::dtype_of<Out>, tg::dtype_of<In>}, s.matrix(tg::dtype_of<Out>), in);
      ++ops;
    }
  });
  s.call({op_info<Uniform>.key, DType::f32, DType::i64}, s.matrix(DType::f32),
         {{&s.scene.add(DType::i64, 1), 0, 0}});
  CHECK(s.scene.difference_on(*gpu) <= 16 * 0x1p-23);
  CHECK(ops > 30);
  if (const auto* counts = device.counts()) CHECK(counts->launches == counts->groups);
  check_sources(device);
}

DEVICE_CASE(fused_faults, "a fused scatter reports an index outside its row") {
  for (const Index index : {-1, 13}) {
    Sheet s(3, 8, 8);
    s.call(key_for<Scatter>(), s.matrix(DType::f32),
           {s.of_rows(DType::f32), s.of_rows(DType::i64, index, index)}, true);
    s.scene.run_on(*device.open_fusing());
    REQUIRE(s.scene.fault.has_value());
    CHECK((s.scene.fault->index == index && s.scene.fault->size == 13));
  }
  if (const auto* counts = device.counts()) CHECK(counts->groups == 2);
}

}  // namespace
