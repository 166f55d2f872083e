// One eager call: adding two tensors of 4 elements, plain or sharded over one rank.
#include <tgraph/tgraph.hpp>

#include "job.hpp"

namespace {

namespace tg = tgraph;

struct Row : tg::Dim<"row"> {};
struct Ranks : tg::Axis<"ranks"> {};

constexpr auto by_rows(tg::Value<float, Row> x) {
  return tg::shard_tensor<tg::Mesh<Ranks>, tg::Shard<Row>>(x);
}

json measure(const json& job, auto& add, const auto& a, const auto& b, auto& out, const auto& values_of) {
  if (job.at("into")) {
    const auto times = time_steps(job, [&] { add.into(out, a, b); });
    return {{"ms", times}, {"values", {{"sum", values_of(out)}}}};
  }
  const auto times = time_steps(job, [&] { benchmark::DoNotOptimize(values_of(add(a, b)).data()); });
  const auto made = add(a, b);
  return {{"ms", times}, {"values", {{"sum", values_of(made)}}}};
}

json plain(const json& job) {
  const tg::Tensor<float, Row> a({4}, {1, 2, 3, 4}), b({4}, {10, 20, 30, 40});
  tg::Tensor<float, Row> out({4});
  tg::OpObject<tg::Function<std::plus{}>> add;
  return measure(job, add, a, b, out, [](const auto& tensor) { return tensor.values(); });
}

json distributed(const json& job) {
  const tg::Tensor<float, Row> a({4}, {1, 2, 3, 4}), b({4}, {10, 20, 30, 40});
  json report;
  tg::run_ranks(1, [&](tg::Communicator& ranks) {
    tg::OpObject<tg::Function<by_rows>> shard(tg::Device::cpu, {}, {.communicator = &ranks});
    tg::OpObject<tg::Function<std::plus{}>> add(tg::Device::cpu, {}, {.communicator = &ranks});
    auto out = shard(a);
    report =
        measure(job, add, shard(a), shard(b), out, [](const auto& tensor) { return tensor.local_values(); });
  });
  return report;
}

}  // namespace

int main() { return serve({{"add", plain}, {"distributed_add", distributed}}); }
