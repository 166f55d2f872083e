// What the annotations of the gpt example come to, and its decoding.
#include <catch2/catch_test_macros.hpp>
#include <gpt/decoding.hpp>
#include <gpt/sampling.hpp>

#include "support/library.hpp"

namespace {

using namespace gpt::model;

constexpr auto in_each_block(bool backward) {
  const std::vector<tg::Collective> all = tg::Training<loss>::collectives();
  const auto counts = [&](const tg::Collective& each) { return each.in_repeat && each.backward == backward; };
  const auto is_sum = [&](const tg::Collective& each) {
    return counts(each) && each.kind == "all_reduce" && each.axis == "tp";
  };
  return std::pair{std::ranges::count_if(all, counts), std::ranges::count_if(all, is_sum)};
}

constexpr std::pair<std::ptrdiff_t, std::ptrdiff_t> two_all_reduces{2, 2};
static_assert(in_each_block(false) == two_all_reduces && in_each_block(true) == two_all_reduces);
static_assert(tg::Training<loss>::count("update") == 1);

}  // namespace

TEST_CASE("a plan for 1,024 ranks needs no ranks") {
  using tg::size;
  const auto plan = [](const char* mesh, double split_stream) {
    return tg::plan_for<loss>(tg::AdamW{}, {.sizes = {size<Batch>(256), size<Seq>(1024), size<Position>(1024),
                                                      size<Vocab>(50257), size<Embed>(1024), size<Head>(16),
                                                      size<Feature>(64), size<Hidden>(4096), size<Layer>(24)},
                                            .mesh = tg::MeshShape(mesh),
                                            .settings = {{"sequence_parallel", split_stream}}});
  };
  const tg::Plan alone = plan("", 0);
  const tg::Plan spread = plan("dp=128,tp=8", 0);
  CHECK(alone.collectives.empty());
  CHECK(spread.state_bytes * 7 < alone.state_bytes);
  CHECK(std::ranges::count(spread.collectives, "gradients", &tg::Collective::of) == 1);

  const tg::Plan split = plan("dp=128,tp=8", 1);
  CHECK(split.activation_bytes < spread.activation_bytes);
  for (const tg::Collective& each : split.collectives) {
    if (each.in_repeat) CHECK((each.kind == "all_gather" || each.kind == "reduce_scatter"));
  }
}

TEST_CASE("decoding with the cache gives the logits of the whole model, in pieces and past the window") {
  using tg::size;
  constexpr tg::Index window = 300;
  const tg::Sizes sizes = {size<Batch>(1),         size<Seq>(gpt::Decoder::piece),
                           size<Position>(window), size<Vocab>(11),
                           size<Embed>(12),        size<Head>(2),
                           size<Feature>(6),       size<Hidden>(96),
                           size<Layer>(2)};
  tg::Weights<Gpt> weights(sizes);
  for (const std::string& name : weights.names()) weights.at(name).randomize(1, 0.4);
  std::vector<tg::i64> tokens;
  for (const tg::Budget budget : {tg::Budget(), tg::Budget("60%")}) {
    gpt::Decoder decoder(weights, {.sizes = sizes, .budget = budget}, window);
    tokens.clear();
    for (const std::size_t length : {1U, 2U, 3U, 290U, 299U, 300U, 301U, 302U}) {
      CAPTURE(length);
      while (tokens.size() < length) tokens.push_back(std::ssize(tokens) * std::ssize(tokens) % 11);
      const auto seen = std::span<const tg::i64>(tokens).last(std::min<std::size_t>(length, window));
      tg::Eager eager;
      const Gpt w = eager(weights);
      const auto all =
          transformer(w, eager(tg::TensorView<const tg::i64, Batch, Seq>({1, std::ssize(seen)}, seen)));
      const auto expected =
          eager.read(tg::contract<Embed>(tg::take<Seq>(all, std::ssize(seen) - 1), w.wte.weight));
      CHECK(std::ranges::equal(decoder.next(tokens), expected.values(),
                               [](float a, float b) { return std::abs(a - b) < 2e-5F; }));
    }
  }
}

TEST_CASE("sampling keeps the top k, then the top p of those, in their proportions") {
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  const auto check = [&](const gpt::Sampling& how, const std::array<double, 4>& expected) {
    constexpr int draws = 20000;
    std::mt19937_64 random(1);
    std::array<double, 4> shares{};
    for (int i = 0; i < draws; ++i)
      shares.at(static_cast<std::size_t>(gpt::sample(logits, how, random))) += 1.0 / draws;
    CAPTURE(how.top_k, how.top_p, shares);
    CHECK(std::ranges::equal(shares, expected,
                             [](double a, double e) { return e == 0 ? a == 0 : std::abs(a - e) < 0.015; }));
  };
  check({1}, {0.1, 0.4, 0.2, 0.3});
  check({0}, {0, 1, 0, 0});
  check({0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0});
  check({1, 3}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0});
  check({1, 0, 0.65}, {0, 4 / 7.0, 0, 3 / 7.0});
  check({1, 2, 0.55}, {0, 1, 0, 0});
  check({1, 9, 0}, {0, 1, 0, 0});
}
