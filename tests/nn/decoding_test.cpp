// Rotary embedding against its formula, cached attention against attention, and sampling against its odds.
#include <complex>
#include <tgraph/nn/cached_attention.hpp>
#include <tgraph/nn/rotary.hpp>
#include <tgraph/nn/sampling.hpp>

#include "support/files.hpp"
#include "support/tensors.hpp"

namespace {

using namespace typed;

struct Seq : tg::Dim<"seq"> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Head : tg::Dim<"head"> {};
struct Group : tg::Dim<"group"> {};
constexpr tg::Setting window{"window", 0};

using Queries = Value<f32, Row, Seq, Head, Group, Column>;
using Keys = Value<f32, Row, Seq, Head, Column>;

constexpr Queries cached(Queries q, Keys k, Keys v, Value<i64, Row, Seq> positions) {
  return tg::cached_attention<Column>(q, k, v, positions, window);
}

TEST_CASE_METHOD(Eagerly, "rotary embedding turns each pair by its position, slowed as in Llama 3") {
  const auto x = sample<f64, Row, Column>({2, 8});
  const auto given = eager(x);
  const Tensor<i64, Row> positions({2}, {3, 50});
  const auto turn =
      tg::rotary<Column, Depth, f64>(eager(positions), {.base = 100, .factor = 8, .context = 64});
  Numbers expected(16);
  for (std::size_t i = 0; i < 8; ++i) {
    const std::size_t row = i / 4, pair = i % 4;
    const double speed = std::pow(100, -static_cast<double>(pair) / 4),
                 turns = 64 * speed / (2 * std::numbers::pi);
    const double share = (turns - 1) / 3, slowed = turns > 4   ? speed
                                                   : turns < 1 ? speed / 8
                                                               : speed * (share + (1 - share) / 8);
    const std::complex turned = std::complex(x(row, pair), x(row, pair + 4)) *
                                std::polar(1.0, static_cast<double>(positions(row)) * slowed);
    expected[8 * row + pair] = turned.real(), expected[8 * row + pair + 4] = turned.imag();
  }
  CHECK_THAT(read(turn(given)), Near(expected));
}

TEST_CASE_METHOD(Eagerly,
                 "cached attention in pieces, with padding and a step back, is attention over the whole") {
  constexpr Index length = 140, width = 5;
  const auto q = sample<f32, Row, Seq, Head, Group, Column>({2, length, 2, 3, width});
  const auto k = sample<f32, Row, Seq, Head, Column>({2, length, 2, width}, 1),
             v = sample<f32, Row, Seq, Head, Column>({2, length, 2, width}, 2);
  for (const Index seen : {0, 70, 1}) {
    const Queries all = eager(q) * 4;
    const auto whole = eager.read(Queries(
        tg::attention<Column, Key>(all, tg::rename<Seq, Key>(eager(k)), tg::rename<Seq, Key>(eager(v)),
                                   tg::window_mask<Seq, Key>(all, seen == 0 ? length : seen - 1))));
    auto program = tg::bind<cached>({.sizes = {tg::size<Row>(2), tg::size<Seq>(100), tg::size<Head>(2),
                                               tg::size<Group>(3), tg::size<Column>(width)},
                                     .settings = {{"window", static_cast<double>(seen)}}});
    // The second row is two tokens behind, so it begins with padding.
    const auto run = [&](Index first, Index count) {
      const auto piece = [&]<class... Ds>(const Tensor<f32, Row, Seq, Ds...>& from, f32 scale) {
        auto sizes = from.sizes();
        sizes[1] = count;
        Tensor<f32, Row, Seq, Ds...> part(sizes);
        const Index each = std::ssize(from.values()) / (2 * length);
        for (Index i = 0; f32 & value : part.values()) {
          const Index row = i / (count * each), at = first - 2 * row + i / each % count;
          value =
              at < 0 ? 0
                     : scale * from.values()[static_cast<std::size_t>((row * length + at) * each + i % each)];
          ++i;
        }
        return part;
      };
      Tensor<i64, Row, Seq> positions({2, count});
      for (Index i = 0; i < 2 * count; ++i)
        positions(i / count, i % count) = first - i / count * 2 + i % count;
      const Numbers found = numbers(program(piece(q, 4), piece(k, 1), piece(v, 1), positions));
      CHECK_THAT(found, Near(numbers(piece(whole, 1)), 2e-6));
    };
    for (const auto& [first, count] : {std::pair(0, 1), {1, 62}, {63, 1}, {64, 1}, {65, 20}, {40, 100}})
      run(first, count);
    program.reset_state();
    CHECK_ERROR(run(1, 1), "row 0 has the position 1 where one up to 0 has to come");
  }
}

TEST_CASE_METHOD(
    Eagerly,
    "sampling keeps the top k, then the top p of those, then those near the top, in their proportions") {
  constexpr Index count = 1000;
  Tensor<f32, Row> draws({count});
  for (Index i = 0; i < count; ++i) draws(i) = (static_cast<f32>(i) + 0.5F) / count;
  const auto shares = [&](const tg::SampleOptions& how,
                          std::initializer_list<f32> odds = {0.1F, 0.4F, 0.2F, 0.3F}) {
    const auto logits = tg::log(list<f32, Column>(odds));
    const auto picks =
        tg::sample<Column>(tg::broadcast<Row, Column>(logits + 0 * eager(draws)), eager(draws), how);
    return read(tg::mean<Row>(tg::one_hot<Column, f64>(picks)));
  };
  CHECK_THAT(shares({}), Near({0.1, 0.4, 0.2, 0.3}, 1e-3));
  CHECK_THAT(shares({0}), Near({0, 1, 0, 0}));
  CHECK_THAT(shares({0.5}), Near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}, 1e-3));
  CHECK_THAT(shares({1, 3}), Near({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}, 1e-3));
  CHECK_THAT(shares({1, 0, 0.65}), Near({0, 4 / 7.0, 0, 3 / 7.0}, 1e-3));
  CHECK_THAT(shares({1, 2, 0.55}), Near({0, 1, 0, 0}));
  CHECK_THAT(shares({1, 9, 0}), Near({0, 1, 0, 0}));
  CHECK_THAT(shares({.min_p = 0.6}), Near({0, 4 / 7.0, 0, 3 / 7.0}, 1e-3));
  CHECK_THAT(shares({.top_k = 1}, {0, 0.5F, 0.5F, 0}), Near({0, 1, 0, 0}));
  CHECK_ERROR(shares({}, {1, -1, 1, 2}), "not finite");
  CHECK_ERROR(shares({}, {0, 0, 0, 0}), "all are barred");
  CHECK_ERROR(shares({.top_p = 2}), "top_p 2");
  CHECK_THAT(
      read(tg::penalize_repeats(list<f32, Depth>({4, -4, 4}), list<bool, Depth>({true, true, false}), 2)),
      Near({2, -8, 4}));
}

}  // namespace
