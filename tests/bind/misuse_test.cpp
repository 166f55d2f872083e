// Misuse of a program ends in a value or an Error, and never in freed memory or a hang.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <tgraph/host/erase.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using Vector = Value<f64, Row>;

constexpr Vector twice(Vector x) { return x + x; }
constexpr auto both(Vector x) { return std::tuple(x + x, tg::sum(x)); }

const tg::Options three{.sizes = {tg::size<Row>(3)}};

/// Has the heap hand out again, and dirty, what was just freed.
void churn() {
  std::vector<std::vector<char>> blocks;
  for (std::size_t size = 8; size < 4096; size += 8) blocks.emplace_back(size, '\x7f');
}

TEST_CASE("what a program returns as it ends is owned") {
  const auto x = counting<Row>({3});
  const auto y = tg::bind<twice>(three)(x);
  const auto [doubled, total] = tg::bind<both>(three)(x);
  const auto values = tg::bind<twice>(three)(x).values();
  const auto& plan = tg::bind<twice>(three).plan();
  const tg::AnyView erased =
      tg::erase<twice>().bind(tg::erase<twice>().weights(), three)({{{3}, x.values()}})[0];
  churn();
  const Numbers expected = {0, 2, 4};
  CHECK(numbers(y) == expected);
  CHECK(numbers(doubled) == expected);
  CHECK(total() == 3);
  CHECK(std::ranges::equal(values, expected));
  CHECK(std::ranges::equal(erased.values<f64>(), expected));
  CHECK(plan.summary == tg::plan_for<twice>(three).summary);
}

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (Vector, gain));
};
constexpr Value<f64> scaled(Gain w, Vector x) { return tg::sum(w.gain * x); }

TEST_CASE("a view of a parameter outlives its weights and its trainer") {
  const auto weight = tg::weights_for<scaled>(three).at<f64>("gain");
  const auto master = [] {
    auto weights = tg::weights_for<scaled>(three);
    return tg::bind<scaled>(weights, tg::AdamW{}, three).master<f64>("gain");
  }();
  churn();
  CHECK(weight.values() == Numbers(3));
  CHECK(master.values() == Numbers(3));
}

TEST_CASE("a Value whose Eager was reset or destroyed says so") {
  const auto x = counting<Row>({3});
  tg::Eager eager;
  const Vector first = eager(x), orphan = tg::Eager()(x);
  eager.reset();
  eager.reset();
  const Vector second = eager(x);
  CHECK_ERROR(first + second, "reset or destroyed");
  CHECK_ERROR(eager.read(first), "reset or destroyed");
  CHECK_ERROR(tg::exp(orphan), "reset or destroyed");
  CHECK(eager.read(second + second)(2) == 4);
}

// NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
TEST_CASE("an object that was moved from says so") {
  const auto x = counting<Row>({3});
  auto program = tg::bind<twice>(three);
  auto other = std::move(program);
  CHECK_ERROR(program(x), "moved from");
  CHECK_ERROR(program.plan(), "moved from");
  CHECK(other(x)(2) == 4);

  auto weights = tg::weights_for<scaled>(three);
  auto trainer = tg::bind<scaled>(weights, tg::AdamW{}, three);
  const auto other_trainer = std::move(trainer);
  CHECK_ERROR(trainer.step(x), "moved from");
  CHECK_ERROR(tg::save_checkpoint("nowhere", trainer), "moved from");

  tg::Optimizer rules = tg::Sgd{};
  tg::StandaloneOptimizer optimizer(tg::Optimizer(std::move(rules)).with({}, tg::Sgd{}));
  CHECK_ERROR(tg::bind<scaled>(weights, rules, three), "moved from");
  const auto other_optimizer = std::move(optimizer);
  f32 weight = 1;
  CHECK_ERROR(optimizer.step(weight, 1.0F), "moved from");

  tg::OpObject<tg::Function<twice>> op;
  const auto other_op = std::move(op);
  CHECK_ERROR(op(x), "moved from");
  tg::Eager eager;
  const tg::Eager other_eager = std::move(eager);
  CHECK_ERROR(eager(x), "moved from");
}
// NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

TEST_CASE("a second thread in a program gets an Error, and the first its result") {
  // A run asks its token from the inside, which is when the other thread calls.
  struct Intruder {
    std::function<void()> call;
    std::string* error;
    [[nodiscard]] bool stop_requested() const {
      *error = std::async(std::launch::async, [this] { return tg::test::error_of(call); }).get();
      return false;
    }
  };
  const auto x = counting<Row>({3});
  std::string error;
  auto program = tg::bind<twice>(three);
  CHECK(program(x, Intruder{[&] { program(x); }, &error})(2) == 4);
  CHECK_THAT(error, ContainsSubstring("One thread at a time"));
  CHECK(program(x)(1) == 2);

  error.clear();
  tg::AnyProgram erased = tg::erase<twice>().bind(tg::erase<twice>().weights(), three);
  erased({{{3}, x.values()}}, Intruder{[&] { erased.reset_state(); }, &error});
  CHECK_THAT(error, ContainsSubstring("One thread at a time"));
}

std::function<void()> from_the_kernel;

struct CallsBack : tg::CustomOp {
  static constexpr std::string_view name = "calls_back";
  using inputs = std::tuple<tg::In<"x", Row>>;
  using output = tg::Out<Row>;
  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& /*call*/) { from_the_kernel(); }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

TEST_CASE("a kernel that calls its own op object gets an Error") {
  tg::OpObject<CallsBack> op;
  const auto x = counting<Row>({3});
  from_the_kernel = [&] { op(x); };
  CHECK_ERROR(op(x), "called the object that is running it");
  from_the_kernel = [] {};
  CHECK_NOTHROW(op(x));
}

TEST_CASE("a program that outlives its communicator or its pool says so") {
  struct Inline : tg::ThreadPool {
    [[nodiscard]] int threads() const override { return 1; }
    void run(int /*count*/, Job job, void* context) override { job(context, 0); }
  };
  std::vector<tg::Program<twice>> programs;
  tg::run_ranks(1, [&](tg::Communicator& ranks) {
    Inline pool;
    programs.push_back(tg::bind<twice>({.sizes = three.sizes, .communicator = &ranks}));
    programs.push_back(tg::bind<twice>({.sizes = three.sizes, .pool = &pool}));
  });
  CHECK_ERROR(programs[0](counting<Row>({3})), "communicator has been destroyed");
  CHECK_ERROR(programs[1](counting<Row>({3})), "pool has been destroyed");
}

TEST_CASE("the child of a fork runs the programs that its parent ran") {
  constexpr Index count = 1 << 20;
  const auto x = counting<Row>({count});
  auto program = tg::bind<twice>({.sizes = {tg::size<Row>(count)}, .threads = 3});
  program(x);
  auto stream = std::make_unique<tg::Stream>();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool is_right =
        program(x)(count - 1) == 2 * (count - 1) && !tg::test::error_of([&] { stream->wait(); }).empty();
    stream.reset();
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

constexpr Value<f64> halved(Value<f64> x) { return x / 2; }

TEST_CASE("a model with no parameters binds with empty options") {
  CHECK(tg::bind<halved>({})(Tensor<f64>({}, {3}))() == 1.5);
  CHECK(tg::bind<halved>(tg::weights_for<halved>({}))(Tensor<f64>({}, {3}))() == 1.5);
}

}  // namespace
