// Op objects under several threads, and streams. `scripts/check-threads` runs these under ThreadSanitizer.
#include <catch2/catch_test_macros.hpp>
#include <latch>
#include <thread>

#include "support/custom_ops.hpp"

namespace {

using namespace typed;
using Vector = Tensor<f64, Row>;

std::latch* started = nullptr;
std::latch* released = nullptr;

/// Copies its input, once it is released.
struct Held : tg::CustomOp {
  static constexpr std::string_view name = "held";
  using inputs = std::tuple<tg::In<"x">>;
  using output = tg::Out<>;
  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      started->count_down();
      released->wait();
      call.for_each([](const tg::KernelCall& item) { item.output<f64>()() = item.input<f64>(0)(); });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

TEST_CASE("one thread infers while another is inside a kernel of the same object") {
  std::latch inside(1), inferred(1);
  started = &inside;
  released = &inferred;
  tg::OpObject<Held> op;
  Vector out({2});
  tg::Stream stream;
  stream.submit(op, out, Vector({2}, {1, 2}));
  inside.wait();
  const tg::Inference inference = op.infer(tg::TensorShape<f64, Row>{{7}});
  inferred.count_down();
  stream.wait();
  CHECK(inference.sizes == std::vector<Index>{7});
  CHECK(numbers(out) == Numbers{1, 2});
}

TEST_CASE("threads that share an op object get their own results") {
  tg::OpObject<Packed> op;
  const Tensor<f64, Depth, Column> w({1, 1}, {3});
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  for (Index size = 1; size <= 4; ++size) {
    threads.emplace_back([&, size] {
      Tensor<f64, Row, Depth> x({size, 1});
      for (int i = 0; i < 200; ++i) {
        x(0, 0) = i;
        right += int{op({{"factor", size}}, x, w)(0, 0) == static_cast<f64>(3 * size * i) &&
                     op.infer(x, w).sizes[0] == size};
      }
    });
  }
  threads.clear();
  CHECK(right == 800);
}

TEST_CASE("a stream keeps the order of reads and writes") {
  tg::OpObject<tg::Function<std::plus{}>> add;
  tg::OpObject<AddAll> add_all;
  Vector a({1}, {0}), b({1}, {1});
  tg::Stream stream;
  for (int i = 0; i < 20; ++i) {
    stream.submit(add, a, a, b);
    stream.submit(add_all, tg::OpAttributes{{"rate", 1}}, b.view(), a);
  }
  stream.wait();
  CHECK((a(0) == 102334155 && b(0) == 165580141));  // Fibonacci numbers 40 and 41
}

TEST_CASE("an error on a stream comes at the next wait, and drops the calls after it") {
  tg::OpObject<Running> op;
  Tensor<f64> out({});
  tg::Stream stream;
  for (const double x : {1, -1, 10}) stream.submit(op, out, Tensor<f64>({}, {x}));
  CHECK_THROWS_AS(stream.wait(), std::domain_error);
  CHECK(out() == 1);
  stream.submit(op, out, Tensor<f64>({}, {100}));
  stream.wait();
  CHECK(out() == 101);
}

}  // namespace
