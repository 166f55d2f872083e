// Ops that update an operand: in place wherever that is safe, and with the same results everywhere.
#include <catch2/catch_test_macros.hpp>
#include <random>
#include <stop_token>

#include "support/heap.hpp"
#include "support/random_graph.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using namespace tg::detail;
using support::difference, support::Outputs, support::rounding, support::thinning;

/// x = x / 2 + sin(y)
struct Nudge : tg::CustomOp {
  static constexpr std::string_view name = "nudge";
  using inputs = std::tuple<tg::In<"y">, tg::InOut<"x">>;
  using output = tg::NoOutput;

  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      call.for_each([](const tg::KernelCall& item) {
        f64& x = item.mutable_input<f64>("x")();
        x /= 2;
        if (item.input<f64>("y")() == 99) throw std::domain_error("too far");
        x += std::sin(item.input<f64>("y")());
      });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;

  static constexpr auto gradient(const tg::OpAttributes& /*given*/, auto grad, auto /*next*/, auto y,
                                 auto /*x*/) {
    return std::tuple{grad * tg::cos(y), grad / 2};
  }
};

struct Side : tg::Dim<"side", 5> {};
struct OtherSide : tg::Alias<Side, "other_side"> {};
struct Twice : tg::Dim<"twice", 2> {};
using Square = Value<f64, Side, OtherSide>;

/// Two states, and any mix of updates, views, scans and gradients.
class RandomUpdates {
 public:
  RandomUpdates(unsigned seed, bool writes_out) : random_(seed), writes_out_(writes_out) {}

  Graph graph() {
    Context context;
    std::vector<Square> pool;
    while (pool.size() < 3) pool.push_back(declare_argument<Square>(context));
    const Square x = pool[2];
    pool = grown(pool, 0);
    if (below(4) == 0) pool.push_back(tg::grad(tg::sum(pool[0] * pool[1]), x));
    for (const Square result : {any(pool), pool[0] + 0, pool[1] + 0})
      context.graph.results.add(ref_of(result).id);
    const bool swaps = below(8) == 0;
    context.graph.inputs[0].assigned = ref_of(pool[swaps ? 1 : 0]).id;
    context.graph.inputs[1].assigned = ref_of(pool[swaps ? 0 : 1]).id;
    return finish_graph(context, false);
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }
  Square any(const std::vector<Square>& pool) { return pool[below(pool.size())]; }

  std::vector<Square> grown(std::vector<Square> pool, int depth) {
    for (std::size_t ops = 1 + below(5); ops > 0; --ops) {
      const std::size_t target = below(pool.size());
      const Square x = pool[target], y = any(pool);
      switch (below(depth < 2 ? 9 : 7)) {
        case 0:
          pool.push_back(tg::tanh(x * y));
          break;
        case 1:
          pool.push_back(x);
          break;
        case 2:
          pool.emplace_back(tg::broadcast<Side, OtherSide>(tg::mean<Side>(y)));
          break;
        case 3:
          pool[target] =
              below(2) == 0 ? tg::shard_tensor<Line, S<Side>>(x) : Square(tg::transpose<OtherSide, Side>(x));
          break;
        case 4:
        case 5:
        case 6:
          pool[target] = writes_out_ ? x / 2 + tg::sin(y) : tg::call<Nudge>(y, x);
          break;
        default: {
          const auto body = [&](Value<f64> index, const std::tuple<Square, Square>& state) {
            std::vector<Square> inner = grown({std::get<0>(state), std::get<1>(state), y + index}, depth + 1);
            if (below(8) == 0) std::swap(inner[0], inner[1]);
            return std::pair(std::tuple(inner[0], inner[1]), any(inner));
          };
          const auto [last, all] =
              tg::scan<Twice>(tg::iota<Twice, f64>(x), std::tuple(pool[0], pool[1]), body);
          std::tie(pool[0], pool[1]) = last;
          if (below(2) == 0) pool.push_back(tg::mean<Twice>(all));
        }
      }
    }
    return pool;
  }

  std::mt19937 random_;
  bool writes_out_;
};

/// The results of three runs.
Outputs runs_of(const Graph& graph, const tg::Options& options) {
  Bound bound(graph, cpu::all_kernels(), std::make_shared<WeightStore>(), options);
  const auto x = sample<f64, Side, OtherSide>({5, 5});
  const RawView input = raw_view(x.view());
  Outputs outputs;
  for (int run = 0; run < 3; ++run) {
    bound.run({&input, 1});
    for (int k = 0; k < 3; ++k) outputs.push_back(numbers(TensorsOf<Square>::view(bound.result(k))));
  }
  outputs.push_back(numbers(x));
  return outputs;
}

TEST_CASE("random updates give what their written-out forms do, in any region and on a mesh") {
  int in_state = 0, in_carries = 0, copies = 0;
  for (unsigned seed = 0; seed < 1500 / thinning; ++seed) {
    CAPTURE(seed);
    const Outputs expected = runs_of(RandomUpdates(seed, true).graph(), {.threads = 1});
    Graph graph = RandomUpdates(seed, false).graph();
    REQUIRE(difference(runs_of(graph, {.threads = 1}), expected) < rounding);

    const Bound bound(graph, cpu::all_kernels(), std::make_shared<WeightStore>(), {.threads = 1});
    const Storage& storage = bound.lowered().storage();
    in_state += int{storage.first_write_of_state() != none};
    for (Id id = 0; id < bound.graph().size(); ++id) {
      in_carries += int{is_carry(bound.graph()[id]) && storage[id].over != none};
      copies += int{updated_operand(bound.graph(), id) != none && storage[id].over == none};
    }

    if (!graph.axes.empty()) {
      const auto gap = [&](const tg::Options& options, int /*rank*/) {
        return difference(runs_of(graph, options), expected);
      };
      REQUIRE(std::ranges::max(on_ranks("x=2", {}, gap)) < rounding);
      continue;
    }
    const Flows flows(graph);
    const Id node = static_cast<Id>(seed * 7 % static_cast<unsigned>(graph.size()));
    if (flows.rule(node).factors.empty()) continue;
    const Region region =
        find_region(graph, flows, Units(graph, graph[node].scope), {node, 0}, Marks(graph.size(), true));
    if (!region.members.empty())
      REQUIRE(difference(runs_of(with_loop(graph, flows, region, 2), {.threads = 1}), expected) < rounding);
  }
  CHECK(in_state > 200 / thinning);
  CHECK(in_carries > 100 / thinning);
  CHECK(copies > 200 / thinning);
}

/// Writes a row of the cache, and sums the rows up to it.
struct Append : tg::CustomOp {
  static constexpr std::string_view name = "append";
  using inputs = std::tuple<tg::InOut<"cache", Row, Column>, tg::In<"x", Column>, tg::In<"row">>;
  using output = tg::Out<Column>;
  using whole = std::tuple<Row>;

  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      const auto cache = call.mutable_input<f64>("cache");
      const i64 row = call.input<i64>("row")();
      for (Index j = 0; j < cache.size(1); ++j) {
        cache(row, j) = call.input<f64>("x")(j);
        f64& sum = call.output<f64>()(j) = 0;
        for (Index i = 0; i <= row; ++i) sum += cache(i, j);
      }
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

using Cache = Value<f64, Row, Column>;

constexpr auto remembers(Cache& cache, Value<i64>& row, Value<f64, Column> x) {
  const auto body = [](Value<f64> /*index*/, const std::tuple<Cache, Value<i64>, Value<f64, Column>>& state) {
    const auto [old, at, h] = state;
    const auto [next, sums] = tg::call<Append>(old, h, at);
    return std::pair(std::tuple(next, at + 1, sums), at);
  };
  std::tie(cache, row, x) = tg::scan<Twice>(tg::iota<Twice, f64>(x), std::tuple(cache, row, x), body).first;
  return x;
}

TEST_CASE("a cache that a scan updates takes no activation memory") {
  auto program = tg::bind<remembers>({.sizes = {tg::size<Row>(100'000), tg::size<Column>(2)}});
  CHECK(program.plan().activation_bytes < 1024);
  const Tensor<f64, Column> x({2}, {1, 10});
  CHECK(numbers(program(x)) == Numbers{2, 20});
  CHECK(numbers(program(x)) == Numbers{6, 60});
  CHECK(support::heap_use_of([&] { program(x); }).calls == 0);
  program.reset_state();
  CHECK(numbers(program(x)) == Numbers{2, 20});
}

using Vector = Value<f64, Row>;

constexpr Vector looks_up_first(Vector& total, Vector x, Value<i64, Row> picks) {
  return total = tg::call<Nudge>(tg::gather<Row>(x, picks), total);
}
constexpr Vector looks_up_last(Vector& total, Vector x, Value<i64, Row> picks) {
  total = tg::call<Nudge>(x, total);
  return tg::gather<Row>(total, picks);
}

TEST_CASE("a bad index or a stop leaves updated state as it was") {
  const auto check = [](auto program) {
    const Tensor<f64, Row> x({2}, {1, 1});
    const Tensor<i64, Row> good({2}, {0, 1}), bad({2}, {0, 2});
    program(x, good);
    CHECK_THROWS_WITH(program(x, bad), ContainsSubstring("out of range"));
    std::stop_source source;
    source.request_stop();
    CHECK_THROWS_AS(program(x, good, source.get_token()), tg::Cancelled);
    CHECK_THAT(numbers(program(x, good)), Near(Numbers(2, 1.5 * std::sin(1.0))));
  };
  check(tg::bind<looks_up_first>({.sizes = {tg::size<Row>(2)}}));
  check(tg::bind<looks_up_last>({.sizes = {tg::size<Row>(2)}}));
}

constexpr auto looks_up_between(Cache& late, Vector& early, Vector x, Value<i64, Row> picks) {
  early = tg::call<Nudge>(x, early);
  late = tg::call<Nudge>(tg::gather<Row>(early, picks), late);
  return tg::sum(late);
}

TEST_CASE("a gather has only the state copied that is updated before it") {
  const auto program = tg::bind<looks_up_between>({.sizes = {tg::size<Row>(4), tg::size<Column>(10'000)}});
  CHECK(program.plan().activation_bytes < 1024);
}

TEST_CASE("state that a kernel has left half written is refused until it is reset") {
  auto program = tg::bind<looks_up_first>({.sizes = {tg::size<Row>(2)}});
  const Tensor<f64, Row> x({2}, {1, 1}), far({2}, {1, 99});
  const Tensor<i64, Row> picks({2}, {0, 1});
  CHECK_THROWS_WITH(program(far, picks), ContainsSubstring("too far"));
  CHECK_THROWS_WITH(program(x, picks), ContainsSubstring("Call reset_state() first"));
  program.reset_state();
  CHECK_THAT(numbers(program(x, picks)), Near(Numbers(2, std::sin(1.0))));
}

constexpr auto reads_late(Cache& cache, Cache x) {
  const Cache old = cache;
  cache = tg::call<Nudge>(x, cache);
  return tg::sum(old);
}

TEST_CASE("a reader of the old value goes before the update, wherever the model has it") {
  auto program = tg::bind<reads_late>({.sizes = {tg::size<Row>(100), tg::size<Column>(100)}});
  CHECK(program.plan().activation_bytes < 1024);
  Tensor<f64, Row, Column> x({100, 100});
  x(3, 4) = 1;
  CHECK(program(x)() == 0);
  CHECK(program(x)() == std::sin(1.0));
}

TEST_CASE_METHOD(Eagerly, "an eager update leaves the old Value alone, and keeps the laws") {
  const auto x = list<f64>({2, 4});
  CHECK(read(tg::call<Nudge>(x * 0, x)) == Numbers{1, 2});
  CHECK(read(x) == Numbers{2, 4});
  const auto nudged = [](Vector y, Cache target) { return tg::call<Nudge>(y, target); };
  CHECK(tg::check_laws({}, nudged, sample<f64, Row>({3}), sample<f64, Row, Column>({3, 4})).broken.empty());
}

}  // namespace
