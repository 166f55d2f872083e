// What the annotations of the gpt example come to.
#include <catch2/catch_test_macros.hpp>
#include <gpt/model.hpp>

namespace {

namespace tg = tgraph;
using namespace gpt::model;

constexpr auto in_each_block(bool backward) {
  const std::vector<tg::Collective> all = tg::Training<loss>::collectives();
  const auto counts = [&](const tg::Collective& each) { return each.in_repeat && each.backward == backward; };
  const auto is_sum = [&](const tg::Collective& each) {
    return counts(each) && each.kind == "all_reduce" && each.axis == "tp";
  };
  return std::pair{std::ranges::count_if(all, counts), std::ranges::count_if(all, is_sum)};
}

constexpr std::pair<std::ptrdiff_t, std::ptrdiff_t> two_all_reduces{2, 2};
static_assert(in_each_block(false) == two_all_reduces && in_each_block(true) == two_all_reduces);
static_assert(tg::Training<loss>::count("update") == 1);

}  // namespace

TEST_CASE("a plan for 1,024 ranks needs no ranks") {
  using tg::size;
  const auto plan = [](const char* mesh, double split_stream) {
    return tg::plan_for<loss>(tg::AdamW{}, {.sizes = {size<Batch>(256), size<Seq>(1024), size<Position>(1024),
                                                      size<Vocab>(50257), size<Embed>(1024), size<Head>(16),
                                                      size<Feature>(64), size<Hidden>(4096), size<Layer>(24)},
                                            .mesh = tg::MeshShape(mesh),
                                            .settings = {{"sequence_parallel", split_stream}}});
  };
  const tg::Plan alone = plan("", 0);
  const tg::Plan spread = plan("dp=128,tp=8", 0);
  CHECK(alone.collectives.empty());
  CHECK(spread.state_bytes * 7 < alone.state_bytes);
  CHECK(std::ranges::count(spread.collectives, "gradients", &tg::Collective::of) == 1);

  const tg::Plan split = plan("dp=128,tp=8", 1);
  CHECK(split.activation_bytes < spread.activation_bytes);
  for (const tg::Collective& each : split.collectives) {
    if (each.in_repeat) CHECK((each.kind == "all_gather" || each.kind == "reduce_scatter"));
  }
}
