// Gather and scatter against their references, and their check of the indices.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <tgraph/cpu/gather.hpp>
#include <vector>

#include "cpu/nests.hpp"

namespace {

using namespace nests;
using namespace tgraph;
using namespace tgraph::detail;

/// A random lookup in a piece of a table, which is in[0] to gather and the output to scatter.
template <class T>
struct Problem {
  Problem(Random& random, unsigned seed, int table)
      : nest(random_outline(random, seed)),
        indexed(add_indexed_loop(random, table)),
        values(nest, 0, random),
        indices(nest, 1, random, 0, nest.loops[indexed].range.global - 1),
        out(nest, output, random) {
    nest.in[0] = values.data();
    nest.in[1] = indices.data();
  }

  int add_indexed_loop(Random& random, int table) {
    drop_loops(nest, table, random, 2);
    drop_loops(nest, 1, random, 2);
    const Index global = pick(random, 1, 7);
    const Index offset = one_in(random, 2) ? 0 : pick(random, 0, global);
    Loop loop{{one_in(random, 2) ? global - offset : pick(random, 0, global - offset), offset, global}};
    stride(loop, table) = 1;
    const auto position = static_cast<int>(pick(random, 0, nest.loops.size()));
    nest.loops.insert(position, loop);
    return position;
  }

  Nest nest;
  int indexed;
  Buffer<T> values;
  Buffer<i64> indices;
  Buffer<T> out;
};

}  // namespace

TEST_CASE("the reference lookups see only their piece of the table") {
  std::vector<f32> table = {1, 2, 3, 4};  // rows 1 and 2 of 4
  const i64 indices[] = {2, 0, 2};
  std::vector<f32> rows(6, 9);
  cpu::gather_reference<f32>(
      {{{{3}, {0, 1}, 2}, {{2, 1, 4}, {2, 0}, 0}, {{2}, {1, 0}, 1}}, {table.data(), indices}, rows.data()},
      1);
  CHECK(rows == std::vector<f32>{3, 4, 0, 0, 3, 4});
  cpu::scatter_reference<f32>(
      {{{{3}, {2, 1}, 0}, {{2, 1, 4}, {0, 0}, 2}, {{2}, {1, 0}, 1}}, {rows.data(), indices}, table.data()},
      1);
  CHECK(table == std::vector<f32>{1, 2, 9, 12});
}

TEMPLATE_TEST_CASE("gather equals the reference", "", f32, i64, bool) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Problem<TestType> problem(random, seed, 0);
    REQUIRE(agrees(
        problem.out, problem.nest, random,
        [&](const Nest& nest, Executor& executor) { cpu::gather<TestType>(nest, problem.indexed, executor); },
        [&](const Nest& nest) { cpu::gather_reference<TestType>(nest, problem.indexed); }));
  }
}

TEMPLATE_TEST_CASE("scatter equals the reference, with the same bits on any workers", "", f32, f64) {
  for (unsigned seed = 0; seed < 900; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Problem<TestType> problem(random, seed, output);
    const auto scatter = [&](const Nest& nest, Executor& executor) {
      cpu::scatter<TestType>(nest, problem.indexed, executor);
    };
    REQUIRE(agrees(problem.out, problem.nest, random, scatter,
                   [&](const Nest& nest) { cpu::scatter_reference<TestType>(nest, problem.indexed); }));
    problem.values.roughen(random);
    REQUIRE(ignores_workers(problem.out, problem.nest, scatter));
  }
}

TEST_CASE("a bad index throws before anything is written, even for an empty piece") {
  Backwards executor(2);
  const std::vector<f32> in(4, 1);
  std::vector<f32> out(4, 7);
  for (const Index rows : {2, 0}) {
    for (const Index width : {2, 0}) {
      i64 indices[] = {0, 131};
      const Range piece{rows, 0, 131};
      const Nest gather{
          {{piece, {2, 0}, 0}, {{2}, {0, 1}, 2}, {{width}, {1, 0}, 1}}, {in.data(), indices}, out.data()};
      CHECK_THROWS_WITH(cpu::gather<f32>(gather, 0, executor),
                        "tgraph: the index 131 is out of range for a dimension of size 131.");
      indices[1] = -1;
      const Nest scatter{
          {{piece, {0, 0}, 2}, {{2}, {2, 1}, 0}, {{width}, {1, 0}, 1}}, {in.data(), indices}, out.data()};
      CHECK_THROWS_WITH(cpu::scatter<f32>(scatter, 0, executor),
                        "tgraph: the index -1 is out of range for a dimension of size 131.");
    }
  }
  CHECK(out == std::vector<f32>(4, 7));
}
