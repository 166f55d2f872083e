// The least sum, against trying all values.
#include <catch2/catch_test_macros.hpp>
#include <random>
#include <tgraph/search/least_sum.hpp>

using namespace tgraph::detail;

namespace {

LeastSum random_sum(std::mt19937& random, int variables, int pairs) {
  const auto below = [&](int end) { return static_cast<int>(random() % static_cast<unsigned>(end)); };
  LeastSum sum;
  while (sum.variables() < variables) sum.add_variable(1 + below(4));
  for (int k = 0; k < pairs; ++k) {
    const int a = below(variables), b = below(variables);
    sum.add(a, a == b ? none : b,
            [&](int /*first*/, int /*second*/) { return static_cast<double>(below(100)); });
  }
  return sum;
}

double least_by_trying(const LeastSum& sum, Table<int>& chosen, int next, int fixed) {
  if (next == sum.variables()) return sum.sum(chosen);
  double least = LeastSum::barred;
  for (chosen[next] = 0; chosen[next] < (next == fixed ? 1 : sum.values(next)); ++chosen[next])
    least = std::min(least, least_by_trying(sum, chosen, next + 1, fixed));
  return least;
}

}  // namespace

TEST_CASE("eliminating variables finds the least sum, also with one of them fixed") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const LeastSum sum = random_sum(random, 6, 10);
    Table<int> chosen(sum.variables());
    REQUIRE(sum.sum(sum.solve()) == least_by_trying(sum, chosen, 0, none));
    REQUIRE(sum.sum(sum.solve(2, 0)) == least_by_trying(sum, chosen, 0, 2));
  }
}

TEST_CASE("a sum that is too tangled to be eliminated whole still gets good values") {
  std::mt19937 random(1);
  const LeastSum sum = random_sum(random, 60, 900);
  CHECK(sum.sum(sum.solve()) < 0.95 * sum.sum(Table<int>(sum.variables())));
}
