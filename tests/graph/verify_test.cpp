// The verifier, on a valid graph with one thing broken at a time.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <tgraph/graph/verify.hpp>
#include <tgraph/ops/loop.hpp>

namespace {

using namespace tgraph::detail;
using tgraph::Dim, tgraph::DType;

struct Scan {
  Scan() {
    const Ref input = context.emit<Input>(DType::f32, {row}, {});
    const InScope inside(context,
                         graph.scopes.add({.parent = top_scope, .dim = graph.dim(Dim<"layer">::spec)}));
    const Ref state = map<Carry>(input);
    graph.results.add(close_carry(state, map<Neg>(state)).id);
    REQUIRE(graph.size() == last + 1);
    verify(graph);
  }

  void check_refused(const std::string& law) {
    CHECK_THROWS_WITH(verify(graph), Catch::Matchers::ContainsSubstring(law));
  }

  enum : Id { x, carry, neg, own, next, last };
  Context context;
  Graph& graph = context.graph;
  Id row = graph.dim(Dim<"row">::spec);
  Id column = graph.dim(Dim<"column">::spec);
};

TEST_CASE_METHOD(Scan, "the verifier refuses a broken graph, and names the node") {
  SECTION("an operand that comes later") {
    graph[neg].in[0] = own;
    graph[neg].site = {"src/model.hpp", 37};
    check_refused("node 2 (neg, model.hpp:37) comes before its operand");
  }
  SECTION("a value that escapes its loop") {
    map<Neg>(context[neg]);
    check_refused("node 6 (neg) reads a value outside the loop that made it");
  }
  SECTION("a loop in two parts") {
    graph[map<Neg>(context[x]).id].scope = graph[neg].scope;
    check_refused("lies apart from the rest of its loop");
  }
  SECTION("an exit inside its loop") {
    graph[last].scope = graph[neg].scope;
    check_refused("does not stand just outside");
  }
  SECTION("a result inside a loop") {
    graph.results[0] = neg;
    check_refused("is a result inside a loop");
  }
  SECTION("an elementwise op that reduces") {
    emit_from<Neg>(context[x], {});
    check_refused("drops a dimension");
  }
  SECTION("a rename to another extent") {
    emit_from<Rename>(context[x], {column});
    check_refused("joins dimensions whose extents differ");
  }
  SECTION("a dimension twice") {
    graph[x].shape = {row, row};
    check_refused("has one dimension twice");
  }
  SECTION("a carry that changes type") {
    graph[own].dtype = DType::f64;
    check_refused("node 1 (carry) changes its type");
  }
  SECTION("a carry that is never stored") {
    graph[next].op = &op_info<Add>;
    check_refused("is never stored to");
  }
}

}  // namespace
