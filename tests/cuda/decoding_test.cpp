// top_k, sampling and cached attention on a device against the CPU.
#include <random>
#include <tgraph/nn/cached_attention.hpp>
#include <tgraph/nn/sampling.hpp>

#include "devices.hpp"
#include "models.hpp"
#include "support/files.hpp"

namespace {

using namespace conformance;
using tg::DType, tg::size, tg::detail::build_graph, tg::detail::dense_view;

struct Head : tg::Dim<"head"> {};
struct Group : tg::Dim<"group"> {};
constexpr tg::Setting window{"window", 0}, temperature{"temperature", 1}, top_k{"top_k", 0},
    top_p{"top_p", 1}, min_p{"min_p", 0};

constexpr auto tops(Value<f32, Batch, Column, Row> x) {
  const auto [values, indices] = tg::top_k<Column, Depth>(x);
  const auto [whole, places] = tg::top_k<Column, Depth>(tg::cast<i64>(x));
  const auto weighted = tg::sum(values * (1 + tg::iota<Depth, f32>(x)));
  return std::tuple{indices, tg::is_nan(values),   tg::where(tg::is_nan(values), 0, values), whole,
                    places,  tg::grad(weighted, x)};
}

DEVICE_CASE(largest, "top_k and its gradient, with ties, NaN and lines longer than a block") {
  const auto gpu = device.open();
  std::mt19937 random(1);
  for (const auto& [columns, kept] : {std::pair<Index, Index>{1, 1}, {7, 7}, {600, 5}}) {
    CAPTURE(columns, kept);
    std::vector<f32> x(static_cast<std::size_t>(6 * columns));
    for (f32& value : x) value = static_cast<f32>(random() % 300) - 150;
    for (const f32 odd : {NAN, NAN, INFINITY, -INFINITY}) x[random() % x.size()] = odd;
    const auto on = [&](const std::shared_ptr<tg::Accelerator>& accelerator) {
      return Run(build_graph<tops>(false), nullptr,
                 {.sizes = {size<Batch>(2), size<Column>(columns), size<Row>(3), size<Depth>(kept)},
                  .accelerator = accelerator})
          .results({dense_view(x.data(), DType::f32, {2, columns, 3})});
    };
    CHECK(on(gpu) == on(nullptr));
  }
}

constexpr Value<i64, Row> picks(Value<f32, Column, Row> logits, Value<f32, Row> draws) {
  return tg::sample<Column>(logits, draws, {temperature, top_k, top_p, min_p});
}

DEVICE_CASE(sampling, "sampling picks the CPU's tokens under every filter, and refuses its logits") {
  const auto gpu = device.open();
  constexpr Index rows = 12;
  std::mt19937 random(2);
  for (const Index columns : {1, 9, 700}) {
    // Many logits tie, also at the filters' edges, and some are barred.
    std::vector<f32> logits, draws = {0};
    for (Index i = 0; i < rows * columns; ++i)
      logits.push_back(i >= rows && i % 7 == 0 ? -INFINITY : static_cast<f32>(random() % 40) / 8);
    while (std::ssize(draws) < rows) draws.push_back(static_cast<f32>(random() % 9973) / 9973);
    const auto on = [&](const std::shared_ptr<tg::Accelerator>& accelerator, std::array<double, 4> how) {
      return Run(build_graph<picks>(false), nullptr,
                 {.sizes = {size<Column>(columns), size<Row>(rows)},
                  .accelerator = accelerator,
                  .settings =
                      {{"temperature", how[0]}, {"top_k", how[1]}, {"top_p", how[2]}, {"min_p", how[3]}}})
          .results({dense_view(logits.data(), DType::f32, {columns, rows}),
                    dense_view(draws.data(), DType::f32, {rows})});
    };
    for (const auto& how : {std::array<double, 4>{0, 0, 1, 0},
                            {1, 0, 1, 0},
                            {1e-300, 0, 1, 0},
                            {2, 5, 1, 0},
                            {1, 1e9, 0.63, 0},
                            {1, 0, 0, 0},
                            {1, 0, 1, 0.3},
                            {0.7, 300, 0.93, 0.05}}) {
      CAPTURE(columns, how);
      CHECK(on(gpu, how) == on(nullptr, how));
    }
    CHECK_ERROR(on(gpu, {1, 0, 2, 0}), "top_p 2");
    for (const f32 bad : {NAN, INFINITY}) {
      logits.back() = bad;
      CHECK_ERROR(on(gpu, {0, 0, 1, 0}), "not finite");
    }
    std::ranges::fill(logits, -INFINITY);
    CHECK_ERROR(on(gpu, {1, 0, 1, 0}), "all are barred");
  }
}

using Queries = Value<f32, Batch, Row, Head, Group, Column>;
using Keys = Value<f32, Batch, Row, Head, Column>;

/// Grouped queries with a window, a row at a time; and plain ones, a head at a time.
constexpr auto cached(Queries q, Keys k, Keys v, Value<i64, Batch, Row> positions) {
  return std::tuple{
      tg::chunked<Batch>(q, 1, [&] { return tg::cached_attention<Column>(q * 4, k, v, positions, window); }),
      tg::chunked<Head>(q, 1, [&] { return tg::cached_attention<Column>(v * 4, k, v, positions); })};
}

struct Decoder : Run {
  Decoder(const std::shared_ptr<tg::Accelerator>& on, Index features, double seen, DType dtype = DType::f32)
      : Run(build_graph<cached>(false), nullptr,
            {.sizes = {size<Batch>(2), size<Row>(100), size<Head>(2), size<Group>(2), size<Column>(features)},
             .accelerator = on,
             .settings = {{"window", seen}},
             .dtype = dtype}),
        width(features) {}

  /// The second row is two tokens behind, so it begins with padding. Keys and values are exact in 16 bits.
  Numbers read(Index first, Index count, f32 scale = 1) {
    const auto some = [&](Index each, double phase) {
      std::vector<f32> all(static_cast<std::size_t>(4 * count * each * width));
      for (f32& value : all) value = scale * static_cast<f32>(std::round(32 * std::sin(phase += 2.4)) / 32);
      return all;
    };
    const auto phase = static_cast<double>(first);
    std::vector<f32> q = some(2, phase), k = some(1, phase + 1), v = some(1, phase + 2);
    std::vector<i64> positions;
    positions.reserve(static_cast<std::size_t>(2 * count));
    for (Index i = 0; i < 2 * count; ++i) positions.push_back(first - i / count * 2 + i % count);
    return results({dense_view(q.data(), DType::f32, {2, count, 2, 2, width}),
                    dense_view(k.data(), DType::f32, {2, count, 2, width}),
                    dense_view(v.data(), DType::f32, {2, count, 2, width}),
                    dense_view(positions.data(), DType::i64, {2, count})});
  }

  Index width;
};

DEVICE_CASE(caches, "cached attention, as its cache grows, with padding, windows and a step back") {
  const auto gpu = device.open();
  for (const auto& [width, seen, dtype] : {std::tuple{5, 0.0, DType::f32},
                                           {5, 1.0, DType::bf16},
                                           {5, 40.0, DType::f16},
                                           {70, 33.0, DType::f32}}) {
    Decoder found(gpu, width, seen, dtype), expected(nullptr, width, seen);
    for (const auto& [first, count] : {std::pair(0, 1), {1, 62}, {63, 1}, {64, 1}, {65, 20}, {40, 100}}) {
      CAPTURE(width, seen, first);
      CHECK_THAT(found.read(first, count), Near(expected.read(first, count), 2e-6));
    }
  }
}

DEVICE_CASE(dropped_tokens, "a cache forgets what it drops, and refuses a gap and a wide head") {
  const auto gpu = device.open();
  Decoder found(gpu, 5, 0);
  found.read(0, 20, NAN);
  CHECK_THAT(found.read(0, 5), Near(Decoder(nullptr, 5, 0).read(0, 5), 2e-6));
  CHECK_ERROR(found.read(6, 1), "row 0 has the position 6 where one up to 5 has to come");
  found.bound.reset_state();
  CHECK_ERROR(found.read(1, 1), "row 0 has the position 1 where one up to 0 has to come");
  CHECK_ERROR(Decoder(gpu, 129, 0), "129 features");
}

}  // namespace
