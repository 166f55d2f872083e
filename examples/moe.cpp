// Trains a top-2 mixture of experts, as in GShard, on a mesh and on one rank, and compares the two.
// Usage: moe [--mesh ep=N] [--steps N]
#include <charconv>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <random>
#include <tgraph/tgraph.hpp>

namespace {

namespace tg = tgraph;
using tg::f64, tg::Index, tg::Value;

constexpr Index groups = 12, tokens = 16, features = 4, experts = 12, clusters = 6;

struct Group : tg::Dim<"group", groups> {};
struct Token : tg::Dim<"token", tokens> {};
struct Earlier : tg::Alias<Token, "earlier"> {};
struct Feature : tg::Dim<"feature", features> {};
struct Hidden : tg::Dim<"hidden", 16> {};
struct Expert : tg::Dim<"expert", experts> {};
struct OwnExpert : tg::Dim<"own_expert"> {};  // those of one sub-mesh; the launch decides how many
struct Slot : tg::Dim<"slot", 6> {};          // an expert's capacity: the tokens it takes from one group

struct Ep : tg::Axis<"ep"> {};
using Mesh = tg::Mesh<Ep>;

struct Moe {
  BOOST_HANA_DEFINE_STRUCT(Moe, (Value<f64, Feature, Expert>, router),
                           (Value<f64, Expert, Feature, Hidden>, up),
                           (Value<f64, Expert, Hidden, Feature>, down));
};

using Tokens = Value<f64, Group, Token, Feature>;
using PerExpert = Value<f64, Group, Token, Expert>;

/// 1 at each token's highest score, and 0 elsewhere.
constexpr PerExpert best(PerExpert scores) {
  return tg::cast<f64>(tg::equal(scores, tg::max<Expert>(scores)));
}

/// 1 at the slot that each token gets with its chosen expert, after the `taken` ones. A token that finds
/// them all full gets none.
constexpr auto seat(PerExpert chosen, auto taken) {
  const auto before = tg::cast<f64>(tg::iota<Earlier>(chosen) < tg::iota<Token>(chosen));
  const auto place = tg::contract<Earlier>(tg::rename<Token, Earlier>(chosen), before) + taken;
  return chosen * tg::cast<f64>(tg::equal(place, tg::iota<Slot, f64>(chosen)));
}

/// What each sub-mesh holds of a value that is sharded by expert.
constexpr auto on_sub_meshes(auto x) { return tg::moe_sub_mesh_tensors<Ep, Expert, OwnExpert>(x); }

constexpr auto run_experts(Moe w, auto inbox) {
  const auto up = on_sub_meshes(tg::shard_tensor<Mesh, tg::Shard<Expert>>(w.up));
  const auto down = on_sub_meshes(tg::shard_tensor<Mesh, tg::Shard<Expert>>(w.down));
  const auto hidden = tg::tanh(tg::contract<Feature>(on_sub_meshes(inbox), up));
  return tg::moe_global_mesh_tensor<Ep, Expert, OwnExpert>(tg::contract<Hidden>(hidden, down));
}

constexpr Value<f64> loss(Moe w, Tokens inputs, Tokens targets) {
  const Tokens x = tg::shard_tensor<Mesh, tg::Shard<Group>>(inputs);
  const PerExpert gates = tg::softmax<Expert>(tg::contract<Feature>(x, w.router));
  const PerExpert scores = tg::stop_gradient(gates);
  const PerExpert first = best(scores);
  const PerExpert second = best(scores - 2 * first);
  // First choices are seated before any second one.
  const auto dispatch = seat(first, 0) + seat(second, tg::sum<Token>(first));
  const auto combine = dispatch * (gates / tg::sum<Expert>(gates * (first + second)));

  const auto inbox = tg::reshard<Mesh, tg::Shard<Expert>>(tg::contract<Token>(dispatch, x));
  const auto outbox = tg::reshard<Mesh, tg::Shard<Group>>(run_experts(w, inbox));
  const auto error = tg::contract<Expert, Slot>(combine, outbox) - targets;

  // Least when the router spreads the tokens evenly, so that few are dropped.
  const auto imbalance = experts * experts * tg::mean(tg::mean<Token>(first) * tg::mean<Token>(gates));
  return tg::mean(error * error) + 0.02 * imbalance;
}

template <class Graph>
constexpr auto count_of(std::string_view kind) {
  return std::ranges::count(Graph::collectives(), kind, &tg::Collective::kind);
}
static_assert(count_of<tg::Compiled<loss>>("all_to_all") == 2, "to the experts, and back");
static_assert(count_of<tg::Compiled<loss>>("all_gather") == 0, "no rank sees another's experts or groups");

struct Cluster : tg::Dim<"cluster", clusters> {};
struct Target : tg::Alias<Feature, "target"> {};

/// Points around a few centres. Each cluster has a linear map of its own, which gives the targets.
struct Data {
  tg::Tensor<f64, Group, Token, Feature> inputs{{groups, tokens, features}};
  tg::Tensor<f64, Group, Token, Feature> targets{{groups, tokens, features}};

  Data() {
    std::mt19937_64 random(1);
    const auto draw = [&] { return static_cast<f64>(random() >> 11U) * 0x1p-52 - 1; };  // in [-1, 1)
    tg::Tensor<f64, Cluster, Feature> centres({clusters, features});
    tg::Tensor<f64, Cluster, Target, Feature> maps({clusters, features, features});
    std::ranges::generate(centres.values(), draw);
    std::ranges::generate(maps.values(), draw);
    for (Index g = 0; g < groups; ++g) {
      for (Index t = 0; t < tokens; ++t) {
        const auto cluster = static_cast<Index>(random() % clusters);
        for (Index f = 0; f < features; ++f) inputs(g, t, f) = 2 * centres(cluster, f) + 0.3 * draw();
        for (Index f = 0; f < features; ++f) {
          targets(g, t, f) = 0;
          for (Index i = 0; i < features; ++i) targets(g, t, f) += maps(cluster, f, i) * inputs(g, t, i);
        }
      }
    }
  }
};

using Curve = std::vector<double>;

Curve train(const Data& data, const tg::Options& options, int steps) {
  auto weights = tg::weights_for<loss>(options);
  weights.randomize(/*seed=*/1, /*deviation=*/0.2);
  auto trainer = tg::bind<loss>(weights, tg::Adam{.lr = 0.01}, options);
  Curve losses(static_cast<std::size_t>(steps));
  for (double& value : losses) value = trainer.step(data.inputs, data.targets).loss;
  return losses;
}

struct Flags {
  std::string mesh = "ep=2";
  int steps = 200;
};

Flags flags_from(const std::vector<std::string>& words) {
  Flags flags;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size() || (words[i] != "--mesh" && words[i] != "--steps"))
      throw tg::Error("cannot read '" + words[i] + "'. The flags are --mesh ep=N and --steps N.");
    const std::string& value = words[i + 1];
    if (words[i] == "--mesh") {
      flags.mesh = value;
      continue;
    }
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), flags.steps);
    if (error != std::errc{} || end != value.data() + value.size() || flags.steps < 2)
      throw tg::Error("--steps: '" + value + "' is not an integer of at least 2.");
  }
  return flags;
}

void run(const Flags& flags) {
  const tg::MeshShape mesh(flags.mesh);
  if (experts % mesh.ranks() != 0)
    throw tg::Error("--mesh: " + flags.mesh + " does not divide the " + std::to_string(experts) +
                    " experts.");
  const Data data;
  Curve spread;
  tg::run_ranks(static_cast<int>(mesh.ranks()), [&](tg::Communicator& ranks) {
    Curve losses = train(data, {.mesh = mesh, .communicator = &ranks, .threads = 1}, flags.steps);
    if (ranks.rank() == 0) spread = std::move(losses);
  });
  const Curve alone = train(data, {.threads = 1}, flags.steps);

  std::cout << std::setw(6) << "step" << std::setw(16) << flags.mesh << std::setw(16) << "one rank" << '\n';
  double difference = 0;
  for (std::size_t i = 0; i < alone.size(); ++i) {
    const double gap = std::abs(spread[i] - alone[i]);
    if (std::isnan(gap) || gap > difference) difference = gap;
    if (i % ((alone.size() + 4) / 5) != 0 && i + 1 != alone.size()) continue;
    std::cout << std::setprecision(9) << std::setw(6) << i + 1 << std::setw(16) << spread[i] << std::setw(16)
              << alone[i] << '\n';
  }
  std::cout << "largest difference: " << std::setprecision(2) << difference << '\n';
  if (!(difference < 1e-8)) throw tg::Error("the two runs differ by more than rounding.");
  if (!(spread.back() < spread.front())) throw tg::Error("the loss did not fall.");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(flags_from({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::cerr << "moe: " << error.what() << '\n';
    return 1;
  }
}
