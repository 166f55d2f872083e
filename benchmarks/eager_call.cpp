// Times one eager call: adding two tensors of 4 elements, plain and distributed. Prints nanoseconds as JSON.
#include <iostream>
#include <nlohmann/json.hpp>
#include <tgraph/tgraph.hpp>

#include "nanoseconds.hpp"

namespace tg = tgraph;

struct Row : tg::Dim<"row"> {};
struct Ranks : tg::Axis<"ranks"> {};

constexpr auto by_rows(tg::Value<float, Row> x) {
  return tg::shard_tensor<tg::Mesh<Ranks>, tg::Shard<Row>>(x);
}

int main() {
  nlohmann::json result;
  const tg::Tensor<float, Row> a({4}, {1, 2, 3, 4}), b({4}, {10, 20, 30, 40});
  tg::Tensor<float, Row> out({4});
  tg::OpObject<tg::Function<std::plus{}>> add;
  result["into"] = nanoseconds([&] { add.into(out, a, b); });
  result["new"] = nanoseconds([&] { benchmark::DoNotOptimize(add(a, b).values().data()); });
  result["sum"] = out.values();
  const auto made = add(a, b);
  result["new sum"] = made.values();

  tg::run_ranks(1, [&](tg::Communicator& ranks) {
    tg::OpObject<tg::Function<by_rows>> shard(tg::Device::cpu, {}, {.communicator = &ranks});
    tg::OpObject<tg::Function<std::plus{}>> add_shards(tg::Device::cpu, {}, {.communicator = &ranks});
    const auto left = shard(a), right = shard(b);
    auto sum = shard(a);
    result["distributed into"] = nanoseconds([&] { add_shards.into(sum, left, right); });
    result["distributed new"] =
        nanoseconds([&] { benchmark::DoNotOptimize(add_shards(left, right).local_values().data()); });
    result["distributed sum"] = sum.local_values();
    const auto made_shard = add_shards(left, right);
    result["distributed new sum"] = made_shard.local_values();
  });
  std::cout << result << '\n';
}
