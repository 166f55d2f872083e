// How good the searched plans are by the cost model's own measure: against every plan of small graphs, and
// against the plans that people write. Usage: plans [SMALL_GRAPHS]
#include <iostream>
#include <random>
#include <tgraph/bind/bound.hpp>
#include <tgraph/lm/gpt2.hpp>
#include <tgraph/lm/llama.hpp>

#include "plans/models.hpp"

namespace {

namespace tg = tgraph;
namespace lm = tg::lm;
using namespace tg::detail;
using tg::Index, tg::size;

const tg::Optimizer adamw = tg::AdamW{};

tg::Plan plan_of(const Graph& graph, tg::Options options, const tg::MeshShape& mesh, bool trains = true) {
  options.mesh = mesh;
  options.threads = 1;
  options.fuse_kernels = false;  // which changes no prediction
  return plan_without_ranks(graph, cpu::all_kernels(), options, trains ? &adamw : nullptr);
}

struct A : tg::Dim<"a"> {};
struct B : tg::Dim<"b"> {};
struct C : tg::Dim<"c"> {};
struct D : tg::Dim<"d"> {};

/// The sum of a few products, maps and sums of an input.
Graph small_graph(std::mt19937& random) {
  constexpr std::string_view names[] = {"p0", "p1", "p2", "p3"};
  Context context;
  Graph& graph = context.graph;
  const Shape all = Dims<A, B, C, D>::shape(graph);
  const auto parameter = [&](const Shape& shape) {
    const int index = graph.parameters.add({tg::DType::f32, shape, {names[graph.parameters.size()]}});
    return context.emit<Parameter>(tg::DType::f32, shape, {}, Numbered{index});
  };
  const Shape first = {all[0], all[1]};
  Ref x = context.emit<Input>(tg::DType::f32, first, {}, Numbered{graph.inputs.add({tg::DType::f32, first})});
  for (int step = 0; step < 3; ++step) {
    const Shape shape = x.shape();
    const auto kind = step == 0 ? 0 : random() % 4;
    const Id other =
        *std::ranges::find_if(all.begin() + 1, all.end(), [&](Id dim) { return !shape.contains(dim); });
    if (kind == 0) x = product(x, parameter({shape[1], other}), {shape[0], other});
    if (kind == 1) x = map<Tanh>(x);
    if (kind == 2) x = x + parameter({shape[1]});
    if (kind == 3) x = x * sum_to(x, {shape[static_cast<int>(random() % 2)]});
  }
  graph.results.add(sum_to(x, {}).id);
  return finish_graph(context, true);
}

/// The least time over every factor that one axis can split in each node, and ZeRO's stages.
double least_of_all(const Graph& graph, const tg::Options& options, Index ranks, Index& count) {
  const auto mesh_for = [&](const MeshChoice& choice) {
    tg::MeshShape mesh(text("dp=", ranks));
    MeshAccess::choice(mesh) = std::make_shared<MeshChoice>(choice);
    return mesh;
  };
  MeshChoice choice{{{"dp"}}, 0, "dp"};
  tg::Options own = options;
  own.mesh = mesh_for(choice);
  const Arrangement arrangement(graph, own);
  const Graph& forward = arrangement.forward();
  std::vector<Pick> picks(static_cast<std::size_t>(forward.size()));
  double least = std::numeric_limits<double>::infinity();
  for (Id changed = 0; changed < forward.size();) {
    arrangement.adopt(choice.axes[0], picks);
    for (choice.zero = 0; choice.zero <= 3; ++choice.zero, ++count) {
      const tg::Plan plan = plan_of(graph, options, mesh_for(choice));
      least = std::min(least, plan.seconds);
    }
    for (changed = 0; changed < forward.size(); ++changed) {
      Pick& pick = picks[static_cast<std::size_t>(changed)];
      const Rule rule = rule_of(forward, changed);
      if (++pick.factor >= rule.factors.size() || is_input(forward[changed])) pick.factor = none;
      pick.offered = rule.position_of(pick.factor, the_result);
      if (pick.factor != none) break;
    }
  }
  return least;
}

void compare_with_every_plan(unsigned graphs) {
  unsigned equal = 0;
  double worst = 0;
  Index count = 0;
  for (unsigned seed = 0; seed < graphs; ++seed) {
    std::mt19937 random(seed);
    const Graph graph = small_graph(random);
    const auto some = [&] { return Index{1} << (2 + random() % 11); };
    tg::Options options{.sizes = {size<A>(some()), size<B>(some()), size<C>(some()), size<D>(some())}};
    options.machines.within_node.bandwidth *= std::pow(4.0, static_cast<double>(random() % 3) - 1);
    const Index ranks = 2 + seed % 2;  // primes, whose only mesh has one axis
    const double found = plan_of(graph, options, tg::MeshShape(text("auto=", ranks))).seconds;
    const double ratio = found / least_of_all(graph, options, ranks, count);
    equal += ratio <= 1 + 1e-9 ? 1 : 0;
    worst = std::max(worst, ratio);
    if (ratio > 1 + 1e-9) std::cout << "graph " << seed << ": " << ratio << " times the least\n";
  }
  std::cout << equal << " of " << graphs << " small graphs get the least time of all " << count
            << " plans; the worst gets " << worst << " times it\n";
}

Graph without_annotations(Graph recorded) {
  Variation variation(std::move(recorded));
  Graph& graph = variation.graph();
  fold_by(graph, [](const NodeRecord& node) { return is_annotation(node) ? node.in[0] : none; });
  for (auto* arguments : {&graph.inputs, &graph.parameters}) {
    for (Argument& argument : *arguments) argument.dist = none;
  }
  graph.axes = {};
  graph.meshes = {};
  graph.dists = {};
  return std::move(variation).finish();
}

/// The written plan is the best of those meshes and of ZeRO's stages.
void compare(const std::string& name, const Graph& graph, tg::Options options,
             const std::vector<const char*>& meshes, bool trains = true) {
  const Index ranks = tg::MeshShape(meshes[0]).ranks();
  const auto start = std::chrono::steady_clock::now();
  const tg::Plan found =
      plan_of(without_annotations(graph), options, tg::MeshShape(text("auto=", ranks)), trains);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  double written = std::numeric_limits<double>::infinity();
  std::string best = "none fits";
  for (const char* mesh : meshes) {
    for (options.zero = 0; options.zero <= (trains ? 3 : 0); ++options.zero) {
      try {
        if (const double seconds = plan_of(graph, options, tg::MeshShape(mesh), trains).seconds;
            seconds < written)
          written = seconds, best = text(mesh, ", ZeRO ", options.zero);
      } catch (const tg::OverBudget&) {
        continue;
      }
    }
  }
  std::cout << "\n"
            << name << ": " << found.seconds / written << " of the written plan's time (" << best
            << "), found in " << took.count() << " s\n"
            << found.search.substr(0, found.search.find("  reshard"));
}

struct Widths {
  Index vocab, embed, heads, group, features, hidden, layers;
};

tg::Options of_language_model(Widths widths, Index rows, Index length, tg::Budget total = {}) {
  using namespace lm;
  return {.sizes = {size<Vocab>(widths.vocab), size<Position>(1024), size<Embed>(widths.embed),
                    size<Head>(widths.heads), size<lm::Group>(widths.group), size<Feature>(widths.features),
                    size<Hidden>(widths.hidden), size<Layer>(widths.layers), size<Batch>(rows),
                    size<Seq>(length)},
          .total_budget = total,
          .keep_gradients = true};
}

template <auto Model, bool Trains = true>
Graph recorded() {
  return build_graph<Model>(Trains);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<const char*> grids = {"dp=4", "dp=2,tp=2", "tp=4"};
  const tg::Budget tight = tg::Budget("700MiB");
  for (const auto& [name, graph, widths] :
       {std::tuple("GPT-2", recorded<lm::loss<lm::Gpt2>>(), Widths{50257, 768, 12, 1, 64, 3072, 12}),
        {"SmolLM2", recorded<lm::loss<lm::Llama>>(), Widths{49152, 576, 3, 3, 64, 1536, 30}}}) {
    compare(text(name, " at 32 x 512"), graph, of_language_model(widths, 32, 512), grids);
    compare(text(name, " at 1 x 64"), graph, of_language_model(widths, 1, 64), grids);
    compare(text(name, " at 2 x 128 in 700 MiB"), graph, of_language_model(widths, 2, 128, tight), grids);
  }
  tg::Options large = of_language_model({128256, 8192, 8, 8, 128, 28672, 80}, 512, 4096, tg::Budget("32GiB"));
  large.settings = {{"untied", 1}};
  large.machines = {
      .ranks_per_node = 8, .flops = 2e12, .memory_bandwidth = 1e11, .between_nodes = {3e9, 1e-5}};
  compare("Llama 70B at 512 x 4096 in 32 GiB", recorded<lm::loss<lm::Llama>>(), large, {"dp=64,tp=8"});
  for (const Index tokens : {64, 1024})
    compare(text("experts at 16 x ", tokens), recorded<plans::moe::loss>(),
            {.sizes = plans::moe::sizes(tokens)}, {"ep=4"});
  for (const Index residues : {64, 256})
    compare(text("Evoformer at 128 x ", residues), recorded<plans::axial::block, false>(),
            {.sizes = plans::axial::sizes(residues)}, {"dap=4"}, false);
  std::cout << '\n';
  compare_with_every_plan(argc > 1 ? static_cast<unsigned>(std::stoul(argv[1])) : 100);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "plans: " << error.what() << '\n';
  return 1;
}
