// The small graph of docs/chunking.md under a budget. That page quotes this file's line numbers.
// A report has the plan's explanation, or else the reason why the budget was refused.
#include <tgraph/tgraph.hpp>

#include "job.hpp"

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

template <auto Model>
json measure(const json& job) try {
  const tg::Index rows = job.at("rows"), bytes = job.at("budget_bytes");
  tg::Tensor<f32, Query, Feature> x({rows, 64});
  double phase = 0;
  for (f32& value : x.values()) value = static_cast<f32>(0.3 * std::sin(phase += 2.4));
  auto program = tg::bind<Model>(
      {.sizes = {tg::size<Query>(rows)}, .budget = bytes > 0 ? tg::Budget::bytes(bytes) : tg::Budget()});
  json report;
  report["facts"] = {{"activation_bytes", program.plan().activation_bytes},
                     {"explanation", program.explain()}};
  report["ms"] = time_steps(job, [&] { report["values"]["output"] = samples_of(program(x).values()); });
  return report;
} catch (const tg::Error& refusal) {
  return {{"ms", json::array()}, {"facts", {{"refusal", refusal.what()}}}};
}

}  // namespace

int main() { return serve({{"forward", measure<attend>}, {"backward", measure<gradient>}}); }
