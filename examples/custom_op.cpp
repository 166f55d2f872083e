// Uses the op of rotary.hpp as any other: checked against its laws, called eagerly, and in a compiled model
// that is differentiated, chunked and sharded.
#include <iostream>

#include "rotary.hpp"

using tg::f64, tg::Value;

struct Head : tg::Dim<"head"> {};
struct Seq : tg::Dim<"seq"> {};
struct Feature : tg::Dim<"feature", 4> {};
struct Ranks : tg::Axis<"ranks"> {};
using Rope = Rotary<Seq, Feature>;
using Heads = Value<f64, Head, Seq, Feature>;
using Data = tg::Tensor<f64, Head, Seq, Feature>;

constexpr Value<f64, Head, Feature> slope(Heads x) {
  const Heads turned = tg::call<Rope>(tg::shard_tensor<tg::Mesh<Ranks>, tg::Shard<Seq>>(x), {{"base", 100}});
  return tg::mean<Seq>(tg::grad(tg::sum(tg::tanh(turned) * x), x));
}

Data ramp(tg::Index heads, tg::Index length) {
  Data x({heads, length, 4});
  for (double phase = 0; double& value : x.values()) value = std::sin(++phase);
  return x;
}

int main() {
  const tg::LawReport laws = tg::check_laws({}, [](Heads x) { return tg::call<Rope>(x); }, ramp(2, 3));
  for (const std::string& law : laws.broken) std::cout << "broken: " << law << '\n';

  tg::OpObject<Rope> rope(tg::Device::cpu, {{"base", 100}});
  std::cout << "one call: " << rope(ramp(1, 3)) << '\n';

  const Data x = ramp(8, 255);
  tg::Eager eager;
  const auto expected = eager.read(slope(eager(x)));
  double worst = 0;
  tg::run_ranks(2, [&](tg::Communicator& ranks) {
    auto program = tg::bind<slope>({.sizes = {tg::size<Head>(8), tg::size<Seq>(255)},
                                    .budget = tg::Budget("25%"),
                                    .communicator = &ranks});
    const auto found = program(x).values();
    if (ranks.rank() != 0) return;
    std::cout << program.plan().summary;
    for (std::size_t i = 0; i < expected.values().size(); ++i) {
      const double gap = std::abs(found[i] - expected.values()[i]);
      if (std::isnan(gap) || gap > worst) worst = gap;  // std::max would drop a NaN
    }
  });
  std::cout << "the chunked, sharded gradient differs from the eager one by " << worst << '\n';
  return laws.broken.empty() && worst < 1e-12 ? EXIT_SUCCESS : EXIT_FAILURE;
}
