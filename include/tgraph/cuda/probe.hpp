// If a constexpr function calls one that only the host has, nvcc may say nothing, drop the call, and leave
// its result undefined. So each function of a user's is run once on both sides, and the results are compared.
#pragma once

#include <tgraph/cuda/elementwise.hpp>
#include <tgraph/cuda/sweep.hpp>
#include <tgraph/lower/named_call.hpp>

namespace tgraph::detail::cuda {

template <class F, class T>
struct FunctionProbe {
  static constexpr std::size_t count = 4;  // the result and the operands
  T* values = nullptr;

  TGRAPH_HOST_DEVICE void operator()(Index /*i*/) const {
    values[0] = applied<ScalarOp<F>, T, T, T>([&](T /*type*/, int k) { return values[k + 1]; });
  }
};

template <class Rule, class T>
struct RuleProbe {
  static constexpr std::size_t count = 2 + Rule::state.size();  // a weight, a gradient and the state
  Rule rule;
  typename SweepSettings<T, Rule>::Update update;
  T* values = nullptr;

  TGRAPH_HOST_DEVICE void operator()(Index /*i*/) const {
    if constexpr (LayerwiseRule<Rule>) {
      values[1] = update(values[0], values[1], values + 2);
      values[0] = static_cast<T>(rule.rate(values[0], values[0] * 2));
    } else {
      update(values[0], values[1], values + 2);
    }
  }
};

template <class T, class Probe, class Driver>
bool agrees_with_host(Probe probe, const Driver& driver) {
  std::array<T, Probe::count> expected{}, found{};
  for (std::size_t i = 0; i < Probe::count; ++i)
    expected[i] = static_cast<T>(0.7137 / (1 + 0.31 * double(i)));
  const auto values = driver.allocate(sizeof expected, false, "a probe");
  driver.transfer(values.get(), expected.data(), sizeof expected);
  typename Driver::Stream stream(driver);
  probe.values = static_cast<T*>(values.get());
  stream.launch(ForEach<Probe>{1, probe}, 1);
  stream.wait();
  driver.transfer(found.data(), values.get(), sizeof found);
  probe.values = expected.data();
  probe(0);
  return std::ranges::equal(found, expected, [](T a, T b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= T(1e-3) * (1 + std::abs(b));
  });
}

/// A rule with no default settings cannot be tried.
template <class Extra, class T, class Driver>
bool works_on([[maybe_unused]] const Driver& driver) {
  if constexpr (!UpdateRule<Extra>) {
    return agrees_with_host<T>(FunctionProbe<Extra, T>{}, driver);
  } else if constexpr (std::default_initializable<Extra>) {
    Extra rule{};
    rule.lr = 0.5;
    return agrees_with_host<T>(RuleProbe<Extra, T>{rule, rule.template at_step<T>(1, true)}, driver);
  } else {
    return true;
  }
}

template <class... Extras, class Driver>
void probe([[maybe_unused]] const Driver& driver) {
  int number = 0;
  if (!((++number, works_on<Extras, f32>(driver) && works_on<Extras, f64>(driver)) && ...)) {
    fail("tgraph::cuda::open: its template argument ", number,
         " gives other values on the GPU than on the host. Every function that it calls must be constexpr.");
  }
}

}  // namespace tgraph::detail::cuda
