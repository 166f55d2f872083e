// Memory against time for the small graph of docs/chunking.md, as the budget halves. Prints CSV for
// plot_tradeoff.py, and each plan's explanation on standard error.
#include <chrono>
#include <iostream>
#include <tgraph/tgraph.hpp>

namespace {

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Query : tg::Dim<"query"> {};
struct Key : tg::Alias<Query, "key"> {};
struct Feature : tg::Dim<"feature", 64> {};
using Rows = Value<f32, Query, Feature>;

constexpr Rows attend(Rows x) {
  const auto keys = tg::rename<Query, Key>(x);
  const auto scores = tg::contract<Feature>(x, keys);
  return tg::contract<Key>(tg::softmax<Key>(scores), keys);
}

constexpr Rows gradient(Rows x) { return tg::grad(tg::sum(tg::tanh(attend(x))), x); }

constexpr tg::Index rows = 8192;

double median_ms(auto& program, const tg::Tensor<f32, Query, Feature>& x) {
  std::array<double, 7> times{};
  for (double& ms : times) {
    const auto start = std::chrono::steady_clock::now();
    program(x);
    ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Halves the budget until it is refused.
template <auto Model>
void sweep(const char* name, const tg::Tensor<f32, Query, Feature>& x) try {
  for (tg::Budget budget;;) {
    auto program = tg::bind<Model>({.sizes = {tg::size<Query>(rows)}, .budget = budget});
    std::cerr << program.explain() << '\n';
    std::cout << name << ',' << program.plan().activation_bytes << ',' << median_ms(program, x) << '\n';
    budget = tg::Budget::bytes(program.plan().activation_bytes * 11 / 20);
  }
} catch (const tg::Error& refusal) {
  std::cerr << refusal.what() << "\n\n";
}

}  // namespace

int main() {
  tg::Tensor<f32, Query, Feature> x({rows, 64});
  double phase = 0;
  for (f32& value : x.values()) value = static_cast<f32>(0.3 * std::sin(phase += 2.4));
  std::cout << "graph,bytes,ms\n";
  sweep<attend>("forward", x);
  sweep<gradient>("forward and backward", x);
}
