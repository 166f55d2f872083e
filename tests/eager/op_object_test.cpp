// Op objects: kernel choice, state, inference, arguments, attributes and access.
#include <catch2/catch_test_macros.hpp>

#include "support/custom_ops.hpp"
#include "support/heap.hpp"

namespace {

using namespace typed;
using Vector = Tensor<f64, Row>;
using Add = tg::OpObject<tg::Function<std::plus{}>>;

int predicates_asked = 0;

/// Its result is the number of the kernel that ran.
struct Chosen : tg::CustomOp {
  static constexpr std::string_view name = "chosen";
  using inputs = std::tuple<tg::In<"x", Column>>;
  using output = tg::Out<>;
  static constexpr tg::OpAttributes attributes = {{"mode", 0}};

  template <class T, int Number>
  struct Numbered : tg::OpKernel<T> {
    static void run(const tg::KernelCall& call) {
      call.output<T>().for_each([](T& y) { y = Number; });
    }
  };
  struct General : Numbered<f64, 1> {
    static constexpr std::string_view name = "general";
    static std::string_view refuses(const tg::KernelCall& call) {
      return call.attribute("mode") < 0 ? "the mode is negative" : "";
    }
  };
  struct Dense : Numbered<f64, 2> {
    static constexpr std::string_view name = "dense";
    static constexpr int priority = 1;
    static std::string_view refuses(const tg::KernelCall& call) {
      ++predicates_asked;
      return call.input<f64>("x").stride(1) == 1 ? "" : "the columns are apart";
    }
  };
  struct Special : Numbered<f64, 3> {
    static constexpr std::string_view name = "special";
    static constexpr int priority = 1;
    static std::string_view refuses(const tg::KernelCall& call) {
      return call.attribute("mode") == 1 ? "" : "the mode is not 1";
    }
  };
  struct Elsewhere : Numbered<f32, 5> {
    static constexpr std::string_view name = "elsewhere";
    static constexpr tg::Device device = tg::Device::cuda;
  };
  static constexpr auto kernels = boost::hana::tuple_t<General, Dense, Special, Numbered<f32, 4>, Elsewhere>;
};

TEST_CASE("a kernel is chosen by device, element type, layout and attributes, once") {
  const Tensor<f64, Row, Column> dense({2, 3});
  const Tensor<f64, Column, Row> transposed({3, 2});
  tg::OpObject<Chosen> op;
  CHECK(op(dense)(0) == 2);
  CHECK(op(transposed)(0) == 1);
  CHECK(op({{"mode", 1}}, transposed)(0) == 3);
  CHECK(op(Tensor<f32, Row, Column>({2, 3}))(0) == 4);
  CHECK(tg::OpObject<Chosen>(tg::Device::cuda)(Tensor<f32, Row, Column>({2, 3}))(0) == 5);
  const int asked = predicates_asked;
  CHECK((op(dense)(1) == 2 && op(transposed)(1) == 1));
  CHECK(predicates_asked == asked);
}

TEST_CASE("no kernel, or two, is an error that lists the candidates and their reasons") {
  tg::OpObject<Chosen> op;
  CHECK_THROWS_WITH(
      op({{"mode", -1}}, Tensor<f64, Column, Row>({3, 2})),
      "tgraph: no kernel fits chosen of f64 on cpu. The candidates:\n  general: the mode is negative\n"
      "  dense: the columns are apart\n  special: the mode is not 1\n  kernel: it is for f32\n"
      "  elsewhere: it is for cuda");
  CHECK_THROWS_WITH(op({{"mode", 1}}, Tensor<f64, Row, Column>({2, 3})),
                    ContainsSubstring("several kernels") &&
                        ContainsSubstring("dense: it fits, with priority 1") &&
                        ContainsSubstring("special: it fits, with priority 1"));
  CHECK_THROWS_WITH(Add(tg::Device::cuda)(Vector({1}), Vector({1})),
                    ContainsSubstring("strided: it is for cpu"));
  CHECK_THROWS_WITH(op({{"mood", 1}}, Tensor<f64, Row, Column>({2, 3})),
                    ContainsSubstring("no attribute 'mood'"));
}

constexpr auto scale(Value<f64, Row> x) { return x * tg::Setting{"factor", 1}; }

TEST_CASE("attributes of a call override the object's, for that call") {
  tg::OpObject<tg::Function<scale>> op(tg::Device::cpu, {{"factor", 5}});
  const Vector x({1}, {1});
  for (int round = 0; round < 2; ++round) {
    for (int factor = 1; factor < 80; ++factor) CHECK(op({{"factor", factor}}, x)(0) == factor);
  }
  CHECK(op(x)(0) == 5);
}

TEST_CASE("state is made once, and never serves other attributes, shapes or weights") {
  tg::OpObject<Packed> op;
  const Tensor<f64, Row, Depth> x({1, 2}, {1, 10});
  Tensor<f64, Depth, Column> w({2, 1}, {2, 3});
  states_made = 0;
  CHECK(op(x, w)(0, 0) == 32);
  CHECK(numbers(op(Tensor<f64, Row, Depth>({2, 2}, {1, 0, 0, 1}), w)) == Numbers{2, 3});
  CHECK(states_made == 1);
  CHECK(op({{"factor", 2}}, x, w)(0, 0) == 64);
  CHECK(op(x, w)(0, 0) == 32);
  CHECK(states_made == 2);
  w(1, 0) = 4;
  CHECK(op(x, w)(0, 0) == 42);
  CHECK(numbers(op(Tensor<f64, Row, Depth>({1, 1}, {1}), Tensor<f64, Depth, Column>({1, 2}, {2, 4}))) ==
        Numbers{2, 4});
  CHECK(states_made == 4);
}

TEST_CASE("state that a kernel changes lasts until it is reset") {
  tg::OpObject<Running> op;
  const Tensor<f64> two({}, {2});
  CHECK((op(two)() == 2 && op(two)() == 4));
  op.reset_state();
  CHECK(op(two)() == 2);
}

constexpr auto normalized_product(Value<f64, Row, Depth> a, Value<f64, Depth, Column> b) {
  return tg::transpose<Column, Row>(tg::softmax<Column>(tg::contract<Depth>(a, b)));
}

TEST_CASE("shapes, element types and scratch are inferred with no data") {
  tg::OpObject<tg::Function<normalized_product>> op;
  const tg::Inference huge = op.infer(tg::TensorShape<f64, Row, Depth>{{1 << 20, 3}},
                                      tg::TensorShape<f64, Depth, Column>{{3, 1 << 20}});
  CHECK((huge.dtype == tg::DType::f64 && huge.sizes == std::vector<Index>{1 << 20, 1 << 20}));
  CHECK(huge.scratch_bytes > Index{8} << 40);
  CHECK_THROWS_WITH(
      op.infer(tg::TensorShape<f64, Row, Depth>{{2, 3}}, tg::TensorShape<f64, Depth, Column>{{4, 5}}),
      ContainsSubstring("depth has the size 3 in one place and 4 in another"));
  CHECK(tg::OpObject<AddAll>().infer(Vector({5}), Vector({5})).scratch_bytes == 40);
  const tg::Inference open = tg::OpObject<tg::Nonzero<Flat, Depth>>().infer(Vector({5}));
  CHECK((open.dtype == tg::DType::i64 && open.sizes == std::vector<Index>{-1, -1}));

  const auto a = sample<f64, Row, Depth>({4, 3});
  const auto b = sample<f64, Depth, Column>({3, 5}, 1);
  tg::Eager eager;
  CHECK(numbers(op(a, b)) == numbers(eager.read(normalized_product(eager(a), eager(b)))));
}

constexpr auto product(Value<f64, Row, Depth> a, Value<f64, Depth, Column> b) {
  return tg::contract<Depth>(a, b);
}

TEST_CASE("sizes that disagree are an error that names the op and its tensors") {
  CHECK_THROWS_WITH(tg::OpObject<tg::Function<product>>()(Tensor<f64, Row, Depth>({2, 3}),
                                                          Tensor<f64, Depth, Column>({4, 5})),
                    "tgraph: depth has the size 3 in one place and 4 in another. "
                    "The call is of contract on f64[row=2, depth=3], f64[depth=4, column=5].");
  CHECK_THROWS_WITH(Add().into(Vector({3}), Vector({2}), Vector({2})),
                    ContainsSubstring("add on f64[row=2], f64[row=2] into f64[row=3]."));
  CHECK_THROWS_WITH(tg::OpObject<AddAll>()(Vector({3}), Vector({2})),
                    ContainsSubstring("add_all on f64[row=3], f64[row=2]."));
}

TEST_CASE("variadic and mutable inputs are views of the caller's memory") {
  tg::OpObject<AddAll> op(tg::Device::cpu, {{"rate", 2}});
  std::array<f64, 2> mine = {1, 1};
  const tg::TensorView<f64, Row> target({2}, mine);
  const Vector a({2}, {1, 2});
  op(target, a, Vector({2}, {10, 20}));
  CHECK(mine == std::array<f64, 2>{23, 45});
  op({{"rate", -1}}, target, std::vector(3, a));
  CHECK(mine == std::array<f64, 2>{20, 39});
  CHECK_THROWS_WITH(op(target, a, Vector({3})), ContainsSubstring("row has the size 2 in one place and 3"));
  CHECK_THROWS_WITH(op(target, std::vector<Vector>()), ContainsSubstring("at least one tensor"));
  CHECK_THROWS_WITH(op(target, a, target), ContainsSubstring("overlaps input 2"));
  CHECK(mine == std::array<f64, 2>{20, 39});
}

Vector doubled(tg::OpObject<tg::Function<std::multiplies{}>>& op) {
  const Tensor<f64> local({}, {2});
  return op(Vector({2}, {1, 2}), local);
}

TEST_CASE("neither a result nor the object refers to arguments that are gone") {
  tg::OpObject<tg::Function<std::multiplies{}>> op;
  const Vector first = doubled(op);
  CHECK(numbers(doubled(op)) == Numbers{2, 4});
  CHECK(numbers(first) == Numbers{2, 4});
}

TEST_CASE("an output may be an input only where the kernel allows it") {
  Add add;
  for (const Index size : {4, 100}) {
    Numbers memory = counting_to(static_cast<std::size_t>(size) + 1);
    const tg::TensorView<f64, Row> front({size}, std::span(memory).first(memory.size() - 1));
    const tg::TensorView<f64, Row> back({size}, std::span(memory).subspan(1));
    add.into(front, front, front);
    CHECK((memory[3] == 6 && memory.back() == static_cast<f64>(size)));
    CHECK_THROWS_WITH(add.into(back, front, front), ContainsSubstring("not a part of it"));
    CHECK_THROWS_WITH(add.into(Vector({3}), front, front), ContainsSubstring("and 3 in another"));
  }
  Numbers square(4);
  CHECK_THROWS_WITH(
      add.into(tg::TensorView<f64, Row, Column>({2, 2}, square), Tensor<f64, Row, Column>({2, 2}),
               tg::TensorView<f64, Column, Row>({2, 2}, square)),
      ContainsSubstring("overlaps input 1, which its kernel does not allow"));
}

TEST_CASE("a warm call into a given output allocates nothing") {
  Add add;
  tg::OpObject<Packed> packed;
  tg::OpObject<AddAll> add_all;
  tg::OpObject<tg::Function<normalized_product>> composite;
  Vector small({4}), large({5000});
  const std::vector<Vector> terms(3, small);
  const auto x = sample<f64, Row, Depth>({4, 3});
  const auto w = sample<f64, Depth, Column>({3, 5});
  Tensor<f64, Row, Column> y({4, 5});
  Tensor<f64, Column, Row> z({5, 4});
  const auto calls = [&] {
    add.into(small, small, small);
    add.into(large, large, large);
    packed.into({{"factor", 3}}, y, x, w);
    add_all(small, terms);
    composite.into(z, x, w);
  };
  calls();
  CHECK(support::heap_use_of(calls).calls == 0);
}

TEST_CASE("kernels size the outputs of nonzero, unique and masked select") {
  const Tensor<f64, Row, Column> x({2, 3}, {0, 5, not_a_number, 5, 0, -1});
  tg::OpObject<tg::Nonzero<Flat, Depth>> nonzero;
  CHECK(numbers(nonzero(x)) == Numbers{0, 1, 0, 2, 1, 0, 1, 2});
  CHECK(nonzero(Tensor<f64, Row, Column>({2, 3})).sizes() == std::array<Index, 2>{0, 2});
  tg::OpObject<tg::Unique<Flat>> unique;
  CHECK_THAT(numbers(unique(x)), Near({-1, 0, 5, not_a_number}));
  tg::OpObject<tg::MaskedSelect<Flat>> select;
  Tensor<f64, Flat> out({1});
  select.into(out, x, Tensor<bool, Column>({3}, {true, true, false}));
  CHECK(numbers(out) == Numbers{0, 5, 5, 0});
  CHECK_THROWS_WITH(unique.into(out, out), ContainsSubstring("overlaps input 0"));
  CHECK_THROWS_WITH(select(x, Tensor<bool, Depth>({2})), ContainsSubstring("a dimension that x lacks"));
  const auto nothing = select(x, Tensor<bool, Row>({2}));
  CHECK(unique(nothing).values().empty());
  CHECK(Add()(nothing, nothing).values().empty());
}

}  // namespace
