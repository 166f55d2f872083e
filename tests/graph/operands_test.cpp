// Ops with many operands and results, and ops that bring kernels of the library's own kind.
#include <catch2/catch_test_macros.hpp>

#include "support/heap.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using Vector = Value<f64, Row>;

/// The sum of (k + 1) times the kth term.
struct Weighted : tg::CustomOp {
  static constexpr std::string_view name = "weighted";
  using inputs = std::tuple<tg::Variadic<"terms">>;
  using output = tg::Out<>;
  static constexpr tg::Linear linear = tg::Linear::all;

  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      call.for_each([](const tg::KernelCall& item) {
        f64& sum = item.output<f64>()() = 0;
        for (int k = 0; k < item.count("terms"); ++k) sum += (k + 1) * item.input<f64>("terms", k)();
      });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;

  static constexpr auto gradient(const tg::OpAttributes& /*given*/, auto grad, auto /*sum*/, auto... terms) {
    int k = 0;
    return std::tuple{(static_cast<void>(terms), grad * ++k)...};
  }
};

constexpr int many = 40;

constexpr auto forty_terms(Vector given) {
  const Vector x = tg::shard_tensor<Line, S<Row>>(given);
  const Vector y = [&]<int... K>(std::integer_sequence<int, K...>) {
    return tg::call<Weighted>(std::tuple{x * K...});
  }(std::make_integer_sequence<int, many>{});
  return std::tuple{y, tg::grad(tg::sum(y), given)};
}

constexpr double slope = (many - 1) * many * (many + 1) / 3.0;

TEST_CASE("an op with forty operands differentiates and shards, compiled and eagerly") {
  const auto run = [](const tg::Options& options, int /*rank*/) {
    tg::Eager eager(options);
    const auto [y, gradient] = forty_terms(eager(counting<Row>({3})));
    return std::pair(numbers(tg::bind<forty_terms>(options)(counting<Row>({3}))),
                     numbers(std::tuple{eager.read(y), eager.read(gradient)}));
  };
  for (const auto& [compiled, eager] : on_ranks("x=2", {tg::size<Row>(3)}, run)) {
    CHECK(compiled == Numbers{0, slope, 2 * slope, slope, slope, slope});
    CHECK(eager == compiled);
  }
  const std::vector<Tensor<f64, Row>> terms(1000, Tensor<f64, Row>({1}, {1}));
  CHECK(tg::OpObject<Weighted>()(terms)(0) == 500'500);
}

/// The first seven powers.
struct Powers : tg::CustomOp {
  static constexpr std::string_view name = "powers";
  using inputs = std::tuple<tg::In<"x">>;
  using output = std::tuple<tg::NamedOut<"1">, tg::NamedOut<"2">, tg::NamedOut<"3">, tg::NamedOut<"4">,
                            tg::NamedOut<"5">, tg::NamedOut<"6">, tg::NamedOut<"7">>;
  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      call.for_each([](const tg::KernelCall& item) {
        f64 power = 1;
        for (const char* result : {"1", "2", "3", "4", "5", "6", "7"})
          item.output<f64>(result)() = power *= item.input<f64>("x")();
      });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

constexpr auto powers(Value<f64> x) { return tg::call<Powers>(x); }

TEST_CASE("an op has seven results, in a program and in an op object") {
  const Tensor<f64> two({}, {2});
  const Numbers expected{2, 4, 8, 16, 32, 64, 128};
  CHECK(numbers(tg::bind<powers>({})(two)) == expected);
  CHECK(numbers(tg::OpObject<Powers>()(two)) == expected);
  CHECK(numbers(tg::OpObject<tg::Function<powers>>()(two)) == expected);
}

struct Best : tg::Dim<"best", 2> {};
constexpr auto best_two(Vector x) { return tg::top_k<Row, Best>(x); }
constexpr auto twice_over(Vector x) {
  const Vector y = x * 2;
  return std::tuple{y, y, x};
}

TEST_CASE("an op object writes several outputs, which must lie apart") {
  tg::OpObject<tg::Function<best_two>> best;
  Tensor<f64, Row> x({4}, {3, 9, 1, 5});
  auto [values, indices] = best(x);
  CHECK((numbers(values) == Numbers{9, 5} && numbers(indices) == Numbers{1, 3}));
  best.into(std::tie(values, indices), x);
  x(2) = 7;
  CHECK(support::heap_use_of([&] { best.into(std::tie(values, indices), x); }).calls == 0);
  CHECK((numbers(values) == Numbers{9, 7} && numbers(indices) == Numbers{1, 2}));
  const auto inferred = best.infer(x);
  CHECK((inferred[1].dtype == tg::DType::i64 && inferred[1].sizes == std::vector<Index>{2}));

  tg::OpObject<tg::Function<twice_over>> op;
  auto [a, b, c] = op(x);
  CHECK((numbers(a) == Numbers{6, 18, 14, 10} && numbers(b) == numbers(a) && numbers(c) == numbers(x)));
  CHECK_THROWS_WITH(op.into(std::tie(a, a, c), x), ContainsSubstring("two outputs overlap"));
  CHECK_THROWS_WITH(op.into(std::tie(x, b, c), x), ContainsSubstring("overlaps input 0"));
}

constexpr auto running_sum(Vector x) {
  const auto body = [](Value<f64> term, Value<f64> sum) { return std::pair(sum + term, sum + term); };
  return tg::scan<Row>(x, tg::full<f64>(x, 0), body, tg::Direction::backward).second;
}

TEST_CASE("an op object runs a scan") {
  tg::OpObject<tg::Function<running_sum>> op;
  Tensor<f64, Row> x({5}, {1, 2, 3, 4, 5});
  for (int call = 0; call < 2; ++call) CHECK(numbers(op(x)) == Numbers{15, 14, 12, 9, 5});
  CHECK_THROWS_WITH(op.into(x, x), ContainsSubstring("overlaps input 0"));
  CHECK_THROWS_WITH(op(Tensor<f64, Row>({0})), ContainsSubstring("row has none"));
}

/// It has the name of one of the library's ops, and packs rows that are strided.
struct Choice : tg::CustomOp {
  static constexpr std::string_view name = "choice";
  using inputs = std::tuple<tg::In<"x", Column>, tg::In<"y", Column>>;
  using output = tg::Out<Column>;
  struct Kernel : tg::OpKernel<f64> {
    static Index scratch_bytes(const tg::KernelCall& call) {
      return call.input<f64>("x").stride(1) == 1 ? 0 : 400;
    }
    static void run(const tg::KernelCall& call) {
      if (std::ssize(call.scratch()) < scratch_bytes(call)) throw std::length_error("no room");
      call.for_each([](const tg::KernelCall& item) {
        for (Index j = 0; j < item.range<Column>().size; ++j)
          item.output<f64>()(j) = item.input<f64>(0)(j) + item.input<f64>(1)(j);
      });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

constexpr auto chosen(Value<f64, Row, Column> x) { return tg::call<Choice>(x, x * 10); }
constexpr auto chosen_across(Value<f64, Column, Row> x) { return chosen(x); }

TEST_CASE_METHOD(Eagerly,
                 "an op may share a name with the library's, and never has less scratch than it asks for") {
  const tg::Options options{.sizes = {tg::size<Row>(2), tg::size<Column>(2)}};
  CHECK(numbers(tg::bind<chosen>(options)(counting<Row, Column>({2, 2}))) == Numbers{0, 11, 22, 33});
  const auto across = counting<Column, Row>({2, 2});
  CHECK(read(chosen_across(eager(across))) == Numbers{0, 22, 11, 33});
  CHECK(numbers(tg::OpObject<tg::Function<chosen_across>>()(across)) == Numbers{0, 22, 11, 33});
  CHECK_THROWS_WITH(tg::bind<chosen_across>(options)(across),
                    ContainsSubstring("asks for 400 bytes of scratch"));
}

TEST_CASE("a rank may call an op on plain tensors by itself") {
  const auto run = [](const tg::Options& options, int rank) {
    const auto x = counting<Row, Column>({1, 2});
    if (rank == 0) std::ignore = tg::OpObject<Choice>(tg::Device::cpu, {}, options)(x, x);
    return options.communicator->any(rank == 0) ? 1 : 0;
  };
  CHECK(on_ranks("x=2", {}, run) == std::vector{1, 1});
}

/// An op as the library writes its own, which no list names.
struct Shifted : tg::detail::Op {
  struct By {
    double amount = 0;
  };
  static constexpr std::string_view name = "shifted";
  static void run(const tg::detail::Call& call) {
    const tg::detail::Loop& loop = call.nest.loops[0];
    for (Index i = 0; i < loop.range.size; ++i) {
      f64& out = static_cast<f64*>(call.nest.out)[i * loop.out];
      const f64 value = static_cast<const f64*>(call.nest.in[0])[i * loop.in[0]] + call.attrs.as<By>().amount;
      out = call.nest.accumulate ? out + value : value;
    }
  }
  static tg::detail::Kernels kernels() {
    static constexpr tg::detail::Kernel all[] = {
        {{tg::detail::key_of(name), tg::DType::f64, tg::DType::f64}, &run}};
    return all;
  }
};

constexpr Vector shifted_twice(Vector x) {
  const auto shifted = [&](double amount) {
    using namespace tg::detail;
    return Access::wrap<Vector>(emit_from<Shifted>(ref_of(x), ref_of(x).shape(), Shifted::By{amount}));
  };
  return shifted(1) + shifted(10);
}

TEST_CASE("an op that brings its own kernel adds into a sum as the library's do") {
  auto program = tg::bind<shifted_twice>({.sizes = {tg::size<Row>(8)}});
  CHECK(numbers(program(counting<Row>({3}))) == Numbers{11, 13, 15});
  CHECK(program.plan().activation_bytes == 64);
}

}  // namespace
