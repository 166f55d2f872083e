// What the search chooses for a model with no annotations, and what it says.
#include <tgraph/io/machines.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

using namespace typed;
using Catch::Matchers::ContainsSubstring;

namespace {

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Column, Depth>, up), (Value<f32, Depth, Column>, down));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (tg::Stacked<Layer, Block>, blocks));
};
using Stream = Value<f32, Row, Column>;

constexpr Stream forward(Net w, Stream first) {
  return tg::repeat(w.blocks, first, [](Block block, Stream x) -> Stream {
    return x + tg::contract<Depth>(tg::tanh(tg::contract<Column>(x, block.up)), block.down);
  });
}
constexpr Value<f32> loss(Net w, Stream x) {
  const Stream y = forward(w, x);
  return tg::mean(y * y);
}

tg::Options launch(const std::string& mesh, Index rows, Index width, Index layers = 8) {
  return {.sizes = {tg::size<Row>(rows), tg::size<Column>(width), tg::size<Depth>(4 * width),
                    tg::size<Layer>(layers)},
          .mesh = tg::MeshShape(mesh),
          .threads = 1};
}

tg::Plan searched(const tg::Options& options) { return tg::plan_for<loss>(tg::AdamW{}, options); }

}  // namespace

TEST_CASE("a large batch is split, and a batch of one has the weights split as Megatron does") {
  const tg::Plan by_rows = searched(launch("auto=3", 3 << 14, 256));
  CHECK_THAT(by_rows.summary, ContainsSubstring("mesh: dp=3"));
  CHECK_THAT(by_rows.search, ContainsSubstring("reshard<Grid, Shard<row>> on input 0"));
  const tg::Plan plan = searched(launch("auto=4", 1, 2048));
  CHECK(plan.mesh.axes() == std::map<std::string, Index>{{"tp", 4}});
  CHECK_THAT(plan.search, ContainsSubstring("shard_tensor<Grid, Shard<depth>> on blocks.up"));
  CHECK_THAT(plan.search, ContainsSubstring("shard_tensor<Grid, Shard<depth>> on blocks.down"));
  CHECK_THAT(plan.search, ContainsSubstring("runner-up: "));
  CHECK_THAT(plan.summary, ContainsSubstring("mesh: tp=4\npredicted: "));
}

TEST_CASE("a slow network between nodes gets a pipeline") {
  tg::Options options = launch("auto=8", 1024, 2048);
  options.machines = {.ranks_per_node = 2, .between_nodes = {1e7, 1e-3}};
  const tg::Plan plan = searched(options);
  CHECK(plan.mesh.stages().size() >= 4);  // so that no other axis leaves a node
  CHECK(plan.micro_batches >= 4);
}

TEST_CASE("a search meets a total budget, and the least that it names works") {
  tg::Options options = launch("auto=4", 4096, 256);
  const tg::Plan free = searched(options);
  options.total_budget = tg::Budget::bytes(free.total_bytes / 3);
  const tg::Plan tight = searched(options);
  CHECK(tight.total_bytes <= free.total_bytes / 3);
  CHECK(tight.seconds >= free.seconds);
  options.total_budget = tg::Budget::bytes(1 << 20);
  try {
    searched(options);
    FAIL("it fits");
  } catch (const tg::OverBudget& refusal) {
    CHECK_THAT(refusal.what(), ContainsSubstring("no plan for 4 ranks fits the total_budget"));
    options.total_budget = tg::Budget::bytes(refusal.least);
    CHECK(searched(options).total_bytes <= refusal.least);
  }
}

TEST_CASE("another function of the weights runs on a chosen mesh, at other sizes too") {
  tg::Options wanted = launch("auto=3", 2, 8, 2);
  wanted.machines = {.flops = 1e3, .memory_bandwidth = 1e3};
  const tg::MeshShape chosen = searched(wanted).mesh;
  REQUIRE(chosen.axes().contains("tp"));
  const auto values = [&](const tg::Options& options) {
    auto weights = tg::weights_for<loss>(options);
    weights.randomize(1, 0.3);
    Tensor<f32, Row, Column> x({5, 8});
    std::iota(x.values().begin(), x.values().end(), -20.0F);
    tg::bind<loss>(weights, tg::Sgd{.lr = 1e-3}, options).step(x);
    const auto y = tg::bind<forward>(weights, options)(x);
    return Numbers(y.values().begin(), y.values().end());
  };
  const tg::Options alone = launch("", 5, 8, 2);
  for (const Numbers& found : on_ranks("tp=3", alone.sizes, [&](tg::Options options, int /*rank*/) {
         options.mesh = chosen;
         return values(options);
       }))
    CHECK_THAT(found, Near(values(alone), 1e-5));
}

TEST_CASE("what a search cannot take is refused by name") {
  CHECK_ERROR(tg::weights_for<loss>(launch("auto=2", 4, 4)), "only plan_for can choose");
  CHECK_ERROR(searched(launch("auto=2,dp=2", 4, 4)), "no other axes");
  CHECK_ERROR(searched(launch("cp=2", 4, 4)), "has no attention");
  tg::Options options = launch("auto=2", 4, 4);
  options.machines.flops = 0;
  CHECK_ERROR(searched(options), "flops is 0");
  options = {.mesh = tg::MeshShape("auto=2")};
  CHECK_ERROR(searched(options), "is not known");
}

TEST_CASE("a description of machines is written and read, and a key that it cannot have is refused") {
  const tg::test::ScratchFolder folder;
  const tg::Machines machines{.ranks_per_node = 8, .threads = 3, .flops = 2.5e12, .between_nodes = {1e10, 0}};
  folder.write("all.json", tg::machines_json(machines));
  CHECK(tg::machines_json(tg::read_machines(folder / "all.json")) == tg::machines_json(machines));
  folder.write("some.json", "\xEF\xBB\xBF{\r\n\"within_node\": {\"latency\": 2}}\r\n");
  CHECK(tg::read_machines(folder / "some.json").within_node.latency == 2);
  CHECK(tg::read_machines(folder / "some.json").flops == tg::Machines().flops);
  for (const auto& [content, cause] : {std::pair(R"({"flop": 1})", "flop is 1"),
                                       {R"({"flops": 0})", "flops is 0"},
                                       {R"({"threads": 1.5})", "threads is 1.5"},
                                       {R"({"between_nodes": {"speed": 3}})", "between_nodes/speed"}}) {
    folder.write("bad.json", content);
    CHECK_ERROR(tg::read_machines(folder / "bad.json"), cause);
  }
}
