// A physics-informed network. It solves -(u_xx + u_yy) = f on the unit square, with u = 0 on the edge, from
// the equation alone. Under mpirun, the application keeps its last rank for itself and splits the others off
// to solve.
//
//     mpirun -n 3 build/examples/poisson
#include <iostream>
#include <numbers>
#include <random>
#include <tgraph/comm/mpi.hpp>
#include <tgraph/tgraph.hpp>

namespace {

namespace tg = tgraph;
using tg::f32, tg::Index, tg::Value;

struct Point : tg::Dim<"point"> {};
struct First : tg::Dim<"first", 32> {};
struct Second : tg::Dim<"second", 32> {};
struct Solvers : tg::Axis<"solvers"> {};

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, First>, of_x), (Value<f32, First>, of_y),
                           (Value<f32, First>, bias1), (Value<f32, First, Second>, mix),
                           (Value<f32, Second>, bias2), (Value<f32, Second>, out));
};

using Field = Value<f32, Point>;

/// The first four factors make it zero on the edge.
constexpr Field solution(const Net& w, Field x, Field y) {
  const auto first = tg::tanh((2 * x - 1) * w.of_x + (2 * y - 1) * w.of_y + w.bias1);
  const auto second = tg::tanh(tg::contract<First>(first, w.mix) + w.bias2);
  return x * (1 - x) * y * (1 - y) * 16 * tg::contract<Second>(second, w.out);
}

constexpr Value<f32> residual(const Net& w, Field x, Field y, Field source) {
  x = tg::shard_tensor<tg::Mesh<Solvers>, tg::Shard<Point>>(x);
  // Each value depends on its own point alone, so the gradient of their sum has each one's derivative.
  const auto [u_x, u_y] = tg::grad(tg::sum(solution(w, x, y)), std::tuple(x, y));
  const Field error = tg::grad(tg::sum(u_x), x) + tg::grad(tg::sum(u_y), y) + source;
  return tg::mean(error * error);
}

constexpr double pi = std::numbers::pi;

double exact(double x, double y) { return std::sin(pi * x) * std::sin(2 * pi * y); }

/// Returns the largest error on a grid.
double solve(tg::Communicator& ranks) {
  constexpr Index steps = 2000, points = 256, side = 33;
  const tg::Options options{.sizes = {tg::size<Point>(points)}, .communicator = &ranks, .threads = 1};
  auto weights = tg::weights_for<residual>(options);
  for (const std::string& name : weights.names())
    weights.at(name).randomize(1, name.starts_with("of_") ? 1 : 0.2);
  auto trainer = tg::bind<residual>(weights, tg::Adam{.lr = 1e-2}, options);

  std::mt19937 random(1);  // the same on every rank, each of which takes its shard of the points
  std::uniform_real_distribution<f32> unit;
  tg::Tensor<f32, Point> x({points}), y({points}), source({points});
  for (Index step = 1; step <= steps; ++step) {
    for (Index i = 0; i < points; ++i) {
      x(i) = unit(random);
      y(i) = unit(random);
      source(i) = static_cast<f32>(5 * pi * pi * exact(x(i), y(i)));
    }
    trainer.optimizer().scale_rates(tg::cosine_schedule(step, 50, steps));
    const double loss = trainer.step(x, y, source).loss;
    if (ranks.rank() == 0 && step % 500 == 0)
      std::cout << "step " << step << ": residual " << loss << '\n' << std::flush;
  }

  auto evaluate = tg::bind<solution>(weights, {.sizes = {tg::size<Point>(side)}, .threads = 1});
  tg::Tensor<f32, Point> row({side}), column({side});
  for (Index i = 0; i < side; ++i) row(i) = static_cast<f32>(i) / (side - 1);
  double worst = 0;
  for (const f32 height : row.values()) {
    std::ranges::fill(column.values(), height);
    const auto found = evaluate(row, column);
    for (Index i = 0; i < side; ++i) {
      const double error = std::abs(found(i) - exact(row(i), height));
      if (std::isnan(error) || error > worst) worst = error;
    }
  }
  return worst;
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  int rank = 0, size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int reporter = size - 1;
  const bool solves = size == 1 || rank != reporter;
  MPI_Comm solvers = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, solves ? 0 : MPI_UNDEFINED, rank, &solvers);

  double error = 0;
  if (solves) {
    try {
      tg::MpiCommunicator ranks(solvers);
      error = solve(ranks);
    } catch (const std::exception& failure) {
      std::cerr << "poisson: " << failure.what() << '\n';
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Comm_free(&solvers);
  }
  // The application's own traffic, on its own communicator.
  if (rank == 0 && size > 1) MPI_Send(&error, 1, MPI_DOUBLE, reporter, 0, MPI_COMM_WORLD);
  if (!solves) MPI_Recv(&error, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == reporter)
    std::cout << "solvers: " << std::max(reporter, 1) << "\nlargest error: " << error << '\n';
  MPI_Finalize();
}
