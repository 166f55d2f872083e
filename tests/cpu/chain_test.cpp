// A chain's kernel against plain loops, with its tensors in any layout.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <tgraph/cpu/chain.hpp>
#include <tgraph/cpu/reduce.hpp>
#include <tgraph/cpu/stage.hpp>
#include <vector>

#include "cpu/nests.hpp"

namespace {

using namespace nests;
using namespace tgraph;
using namespace tgraph::detail;
using cpu::ChainCall;

constexpr int made = StageCode::most;

/// above = x > level; y = where(above, x * x, level), with one level for each row.
template <class T>
constexpr StageCode choosing{.dtype = dtype_of<T>,
                             .inputs = 2,
                             .count = 3,
                             .steady = 0b10,
                             .stored = 0b101 << made,
                             .truths = 1 << made,
                             .members = {{&op_info<Greater>, 2, {0, 1}},
                                         {&op_info<Mul>, 2, {0, 0}},
                                         {&op_info<Select>, 3, {made, made + 1, 1}}}};

/// z = where(above, y, y - total), with one total for each row.
template <class T>
constexpr StageCode shifting{.dtype = dtype_of<T>,
                             .inputs = 3,
                             .count = 2,
                             .steady = 0b100,
                             .stored = 0b10 << made,
                             .truths = 1,
                             .members = {{&op_info<Sub>, 2, {1, 2}}, {&op_info<Select>, 3, {0, 1, made}}}};

template <StageCode Code, class Arch>
Stage stage_of() {
  Stage stage{.code = Code, .run = cpu::stage_kernel<Code, Arch>.run};
  while (stage.inputs.size() < Code.inputs) stage.inputs.push_back(0);
  while (stage.members.size() < Code.count) stage.members.push_back(0);
  return stage;
}

/// Small whole numbers, whose sums are exact. Its rows and planes may have gaps, and its columns if it is
/// `strided`.
template <class T>
struct Block {
  Block(Random& random, const Extents& sizes, bool has_columns = true, bool strided = false) {
    strides[2] = !has_columns ? 0 : strided ? 2 : 1;
    strides[1] = std::max<Index>(strides[2] * sizes[2], 1) + pick(random, 0, 1);
    strides[0] = strides[1] * sizes[1] + pick(random, 0, 1);
    for (Index i = 0; i < strides[0] * sizes[0]; ++i)
      items.push_back(static_cast<cpu::strided::Stored<T>>(pick(random, std::same_as<T, bool> ? 0 : -4, 1)));
  }

  auto& at(Index plane, Index row, Index column) {
    return items[static_cast<std::size_t>(plane * strides[0] + row * strides[1] + column * strides[2])];
  }

  Index strides[3] = {};
  std::vector<cpu::strided::Stored<T>> items;
};

template <class T, class Arch>
void check_chain(unsigned seed) {
  Random random(seed);
  const bool reduces = seed % 3 != 0, in_parts = !reduces && one_in(random, 2), adds = one_in(random, 3);
  const bool in_place = !adds && one_in(random, 2);
  const Extents sizes{pick(random, 1, 3), pick(random, 1, seed % 8 == 0 ? 300 : 5),
                      pick(random, in_parts ? 1 : 0, seed % 8 == 1 ? 20000 : 70)};
  CAPTURE(seed, sizes[0], sizes[1], sizes[2], reduces, in_parts, adds, in_place);
  Block<T> x(random, sizes, true, one_in(random, 4)), z(random, sizes, true, one_in(random, 4));
  Block<T> level(random, sizes, false), total(random, sizes, false), apart(random, sizes);
  Block<T>& y = in_place ? x : apart;
  Block<bool> above(random, sizes);

  Block<T> expected = z, given = x, totals = total;
  for (Index i = 0; i < sizes[0] * sizes[1]; ++i) {
    const Index p = i / sizes[1], r = i % sizes[1];
    const auto is_above = [&](Index c) { return given.at(p, r, c) > level.at(p, r, 0); };
    const auto chosen = [&](Index c) {
      return is_above(c) ? given.at(p, r, c) * given.at(p, r, c) : level.at(p, r, 0);
    };
    T& sum = totals.at(p, r, 0);
    if (reduces) sum = 0;
    for (Index c = 0; reduces && c < sizes[2]; ++c) sum += chosen(c);
    for (Index c = 0; c < sizes[2]; ++c)
      expected.at(p, r, c) = (adds ? z.at(p, r, c) : 0) + chosen(c) - (is_above(c) ? 0 : sum);
  }

  Chain chain{.shape = {0, 1, 2}, .reduces = reduces};
  chain.stages.add(stage_of<choosing<T>, Arch>());
  if (reduces) {
    chain.stages.add({Stage::Kind::reduction,
                      {0},
                      {0},
                      {.stored = 1 << made},
                      cpu::reduce_strip<T, Reduction::sum, Arch, false>});
  }
  chain.stages.add(stage_of<shifting<T>, Arch>());
  ChainCall call(chain);
  std::vector<void*> addresses;
  const auto attach = [&]<class... Item>(Block<Item>&... blocks) {
    const auto one = [&](auto& block, DType dtype) {
      ChainCall::Operand& operand = call.operand(static_cast<int>(addresses.size()));
      operand.stored = dtype;
      std::ranges::copy(block.strides, operand.strides);
      addresses.push_back(block.items.data());
    };
    (one(blocks, dtype_of<Item>), ...);
  };
  attach(x, level, above, y);
  if (reduces) attach(y, total);
  attach(above, y, total, z);
  if (adds) call.operand(static_cast<int>(addresses.size()) - 1).delivery = ChainCall::Delivery::adds;
  call.arrange(sizes);
  for (int k = 0; void* address : addresses) call.address(k++) = static_cast<std::byte*>(address);

  if (in_parts) {
    // As a product whose rows are the planes would, in two blocks of columns.
    const Index pitch = sizes[1] * sizes[2], cut = pick(random, 1, pitch);
    call.run_part(0, sizes[0], pitch, cut);
    if (cut < pitch) call.run_part(cut, sizes[0], pitch, pitch - cut);
  } else {
    Backwards executor(static_cast<int>(pick(random, 1, 4)));
    call.run(executor);
  }
  REQUIRE((z.items == expected.items));
  REQUIRE((total.items == totals.items));
}

}  // namespace

TEMPLATE_LIST_TEST_CASE("a chain's stages agree with plain loops, and leave the gaps alone", "", Archs) {
  for (unsigned seed = 0; seed < 240; ++seed)
    seed % 5 == 0 ? check_chain<f64, TestType>(seed) : check_chain<f32, TestType>(seed);
}
