// The layers, against their formulas.
#include "support/tensors.hpp"

namespace {

using namespace typed;

TEST_CASE_METHOD(Eagerly, "softmax is stable for large and masked scores") {
  const auto x = make<f64, Row, Column>({2, 3}, {1000, 1000 + std::log(3), -infinity, -1000, -1000, -1000});
  CHECK_THAT(read(tg::softmax<Column>(x)), Near({0.25, 0.75, 0, 1. / 3, 1. / 3, 1. / 3}));
  CHECK(read(tg::softmax<Row>(x)) == Numbers{1, 1, 0, 0, 0, 1});
}

TEST_CASE_METHOD(Eagerly, "layer_norm uses the biased variance, and survives a large mean") {
  const auto x = make<f64, Column, Row>({2, 3}, {1, 1e9, 7, 5, 1e9 + 2, 7});
  const auto gain = list<f64, Column>({2, 3});
  const auto bias = list<f64, Column>({10, 20});
  const double a = 2 / std::sqrt(4 + 1e-5), b = 1 / std::sqrt(1 + 1e-5);
  CHECK_THAT(read(tg::layer_norm<Column>(x, gain, bias)),
             Near({10 - 2 * a, 10 - 2 * b, 10, 20 + 3 * a, 20 + 3 * b, 20}));
  const auto first = tg::take<Row>(x, 0);
  CHECK_THAT(read(tg::layer_norm<Column>(first, gain, bias, tg::Setting{"epsilon", 12})), Near({9, 21.5}));
}

TEST_CASE_METHOD(Eagerly, "gelu is x times the normal distribution function") {
  CHECK_THAT(read(tg::gelu(list<f64>({-1, 0, 2}))), Near({-0.15865525393145705, 0, 1.9544997361036416}));
}

TEST_CASE_METHOD(Eagerly, "gelu_tanh and its slope equal those of its composition") {
  const auto t = eager(sample<f64, Row>({37}));
  for (const double scale : {1.0, 6.0, 1e3}) {
    const auto x = t * scale;
    const auto composed =
        0.5 * x * (1 + tg::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    CHECK_THAT(read(tg::gelu_tanh(x)), Near(read(composed)));
    CHECK_THAT(read(tg::grad(tg::sum(tg::gelu_tanh(x)), x)), Near(read(tg::grad(tg::sum(composed), x))));
    CHECK_THAT(read(tg::gelu_tanh(tg::cast<f32>(x))), Near(read(composed), 4e-7));
  }
}

TEST_CASE_METHOD(Eagerly, "attention equals the loop, masked and not") {
  using Head = Layer;
  const auto q = sample<f64, Row, Head, Column>({4, 2, 3});
  const auto k = sample<f64, Head, Column, OtherRow>({2, 3, 4}, 1);
  const auto v = sample<f64, OtherRow, Depth, Head>({4, 5, 2}, 2);
  const auto expected = [&](bool causal) {
    Numbers out;
    for (int i = 0; i < 4 * 2 * 5; ++i) {
      const int query = i / 10, head = i / 5 % 2;
      double total = 0, weighted = 0;
      for (int key = 0; key < (causal ? query + 1 : 4); ++key) {
        double score = 0;
        for (int f = 0; f < 3; ++f) score += q(query, head, f) * k(head, f, key) / std::sqrt(3);
        total += std::exp(score);
        weighted += std::exp(score) * v(key, i % 5, head);
      }
      out.push_back(weighted / total);
    }
    return out;
  };
  const auto open = tg::attention<Column, OtherRow>(eager(q), eager(k), eager(v));
  static_assert(is<decltype(open), Value<f64, Row, Head, Depth>>);
  CHECK_THAT(read(open), Near(expected(false)));
  const auto mask = tg::causal_mask<Row, OtherRow>(open);
  CHECK_THAT(read(tg::attention<Column, OtherRow>(eager(q), eager(k), eager(v), mask)), Near(expected(true)));
}

TEST_CASE_METHOD(Eagerly, "cross_entropy is the mean over the labels that count") {
  const auto logits = make<f64, Row, Column>({3, 2}, {500, 500 + std::log(3), 0, 0, 1, -infinity});
  CHECK_THAT(read(tg::cross_entropy<Column>(logits, list<i64>({0, 1, 0}))), Near({std::log(8) / 3}));
  const auto some = tg::cross_entropy<Column>(logits, list<i32>({0, -100, 0}));
  CHECK_THAT(read(some), Near({std::log(4) / 2}));
  CHECK_THAT(read(tg::grad(some, logits)), Near({-0.375, 0.375, 0, 0, 0, 0}));
  const auto none = tg::cross_entropy<Column>(logits, tg::full<i64, Row>(logits, tg::ignored_label));
  CHECK_THAT(read(none), Near({not_a_number}));
  CHECK(read(tg::grad(none, logits)) == Numbers(6, 0));
  CHECK_THROWS_WITH(tg::cross_entropy<Column>(logits, list<i64>({0, 2, 0})),
                    ContainsSubstring("out of range"));
}

TEST_CASE_METHOD(Eagerly, "eager dropout is the identity, but checks its rate") {
  const auto x = list<f32>({1, 2, 3});
  CHECK(read(tg::dropout(x, 0.9)) == Numbers{1, 2, 3});
  for (const double rate : {-0.1, 1.0, not_a_number}) {
    CHECK_THROWS_WITH(tg::dropout(x, rate), ContainsSubstring("at least 0 and below 1"));
  }
}

TEST_CASE_METHOD(Eagerly, "rms_norm divides by the root of the mean square plus epsilon") {
  CHECK_THAT(read(tg::rms_norm<Row>(list<f64>({3, -4}), list<f64>({1, 2}), 12.5)), Near({0.6, -1.6}));
}

}  // namespace
