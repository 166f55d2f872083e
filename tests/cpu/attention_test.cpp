// The attention kernel against its formulas, under masks of each shape that it tells apart.
#include <catch2/catch_template_test_macros.hpp>
#include <cmath>
#include <random>
#include <tgraph/cpu/attention.hpp>
#include <vector>

namespace {

using tgraph::Index;
using namespace tgraph::detail;

template <class T>
struct Matrix {
  Matrix(Index height, Index width) : columns(width), values(static_cast<std::size_t>(height * width)) {}
  T& operator()(Index row, Index column) { return values[static_cast<std::size_t>(row * columns + column)]; }

  Index columns;
  std::vector<T> values;
};

/// Kinds: all, causal, a band, a prefix, and scattered. In two more, some queries see no key: causal after
/// padding, and scattered.
bool sees(unsigned kind, Index query, Index key, Index keys) {
  if (kind == 5) return key <= query && key >= keys / 2;
  if (kind == 6) return query % 3 != 0 && (query + key) % 2 == 0;
  const Index own = query % keys;
  if (kind == 4) return key == own || (query * 7 + key * 13) % 3 == 0;
  return kind == 0 || (kind == 3 ? key <= keys / 2 : key <= own && (kind == 1 || key > own - 9));
}

template <class T>
struct Head {
  Index queries, keys, width;
  Matrix<T> q{queries, width}, k{keys, width}, v{keys, width}, grad{queries, width};
  Matrix<char> mask{queries, keys};

  /// The output, and the gradients of q, k and v.
  std::vector<Matrix<double>> expected() {
    std::vector<Matrix<double>> found = {{queries, width}, {queries, width}, {keys, width}, {keys, width}};
    const double scale = 1 / std::sqrt(static_cast<double>(width));
    for (Index i = 0; i < queries; ++i) {
      Matrix<double> weight(1, keys), slope(1, keys);
      double total = 0, mean = 0;
      for (Index j = 0; j < keys; ++j) {
        for (Index f = 0; f < width; ++f) {
          weight(0, j) += scale * q(i, f) * k(j, f);
          slope(0, j) += double{grad(i, f)} * v(j, f);
        }
        total += weight(0, j) = mask(i, j) != 0 ? std::exp(weight(0, j)) : 0;
        mean += weight(0, j) * slope(0, j);
      }
      for (Index j = 0; j < keys && total > 0; ++j) {
        const double share = weight(0, j) / total, of_score = scale * share * (slope(0, j) - mean / total);
        for (Index f = 0; f < width; ++f) {
          found[0](i, f) += share * v(j, f);
          found[1](i, f) += of_score * k(j, f);
          found[2](j, f) += of_score * q(i, f);
          found[3](j, f) += share * grad(i, f);
        }
      }
    }
    return found;
  }

  /// Result `number` of those.
  Matrix<T> computed(int number, bool is_one_row, tgraph::DType precision) {
    Matrix<T> out(number < 2 ? queries : keys, width);
    Nest nest{.loops = {{{queries, 0, queries},
                         {width, 0, 0, is_one_row ? 0 : keys, 0, width},
                         number < 2 ? width : 0},
                        {{keys, 0, keys}, {0, width, width, 1}, number < 2 ? 0 : width},
                        {{width, 0, width}, {1, 1}, 1},
                        {{width, 0, width}, {0, 0, 1, 0, 0, 1}, 1}},
              .in = {q.values.data(), k.values.data(), v.values.data(), mask.values.data(), nullptr,
                     grad.values.data()},
              .out = out.values.data(),
              .precision = precision};
    std::ranges::fill(nest.stored, tgraph::dtype_of<T>);
    std::vector<RawView> gradients(number == 0 ? 0 : 3);
    if (number > 0)
      gradients[static_cast<std::size_t>(number - 1)] =
          dense_view(out.values.data(), tgraph::dtype_of<T>, {number < 2 ? queries : keys, width});
    const AttentionProblem problem(nest, gradients, 0);
    TeamExecutor executor(2);
    std::vector<std::byte, xsimd::aligned_allocator<std::byte, alignment>> scratch(
        static_cast<std::size_t>(cpu::attention_scratch<T>(problem, number == 0, 2)), std::byte{0xff});
    cpu::attention<T>(problem, number == 0, executor, scratch.data());
    return out;
  }
};

}  // namespace

TEMPLATE_TEST_CASE("the attention kernel equals its formulas under each kind of mask", "", float, double) {
  for (unsigned seed = 0; seed < 84; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](unsigned most) { return 1 + static_cast<Index>(random() % most); };
    Head<TestType> head{up_to(seed % 8 == 0 ? 600 : 70), up_to(150), up_to(36)};
    for (auto* matrix : {&head.q, &head.k, &head.v, &head.grad}) {
      for (TestType& x : matrix->values) x = static_cast<TestType>(up_to(2000) - 1000) / 1000;
    }
    for (Index i = 0; i < head.queries * head.keys; ++i)
      head.mask(0, i) = static_cast<char>(sees(seed % 7, i / head.keys, i % head.keys, head.keys));
    const bool rounds = seed % 3 == 0 && cpu::has_pairs<TestType, xsimd::default_arch>;
    for (int number = 0; const Matrix<double>& expected : head.expected()) {
      CAPTURE(number);
      const double tolerance = rounds ? 4.0 / 256 : 200 * double{std::numeric_limits<TestType>::epsilon()};
      REQUIRE(std::ranges::equal(
          head.computed(number++, seed % 7 == 3, seed % 3 == 0 ? tgraph::DType::bf16 : tgraph::DType::f32)
              .values,
          expected.values,
          [&](double a, double b) { return std::abs(a - b) <= tolerance * (1 + std::abs(b)); }));
    }
  }
}
