// Searches for the fastest way to run a model on some ranks within its budgets. For each shape of the mesh it
// chooses placements at a few prices of memory, and tries ZeRO's stages on those. Each of these gets a draft,
// whose time no budget can shorten. Only the most promising are then fitted to the budgets. It reads no clock
// and nothing of this machine, so every rank finds the same plan.
#pragma once

#include <tgraph/bind/draft.hpp>
#include <tgraph/bind/report.hpp>

namespace tgraph::detail {

class MeshSearch {
 public:
  /// `graph` is as it was recorded. `rules` is null with no training.
  MeshSearch(const Graph& graph, GraphKernels kernels, const Options& options, const Rules* rules)
      : graph_(graph), kernels_(kernels), options_(options), rules_(rules) {
    check_machines(options.machines);
    if (options.mesh.axes().size() > 1 || MeshAccess::lists_ranks(options.mesh) ||
        !options.mesh.stages().empty())
      fail("tgraph::plan_for: auto chooses all of the mesh, so it can have no other axes, ranks or stages.");
    if (std::ranges::any_of(graph.meshes, [](const MeshRecord& mesh) { return mesh.root != 0; }))
      fail("tgraph::plan_for: auto chooses the sizes of one mesh, and the model has several.");
  }

  /// Throws if no plan for that many ranks fits.
  MeshShape run(Index ranks) && {
    Table<std::string_view> names = graph_.axes;
    // A model that shards nothing gets one axis for its data and one for its weights, and others get one
    // more.
    const int room = graph_.meshes.size() > 1 ? 0 : max_axes - names.size();
    for (int k = 0; k < std::min(room, graph_.axes.empty() ? 2 : 1); ++k) names.add({});
    if (room > 2 && !has_axis(graph_, pipeline_axis) && !options_.accelerator && !options_.check_nan)
      names.add(pipeline_axis);
    for (const bool prunes : {true, false}) {
      if (!fitting_.empty() || (!prunes && !has_pruned_)) break;
      prunes_ = prunes;
      draft_all(names, ranks);
      if (open_.empty() && first_error_) std::rethrow_exception(first_error_);
      if (open_.empty()) fail("tgraph::plan_for: the model has no way to run on ", ranks, " ranks.");
      fit_the_best();
    }
    if (fitting_.empty()) refuse(ranks);
    const MeshShape& mesh = fitting_.begin()->second.mesh;
    MeshChoice choice = *MeshAccess::choice(mesh);
    choice.report = report();
    return with(mesh, std::move(choice));
  }

 private:
  struct Candidate {
    MeshShape mesh;
    double seconds = 0, without_optimizer = 0;
    Index bytes = 0, arena = 0, held = 0;  // the first is the sum of the others
    bool fits = false;
    std::string_view gradient_axis = {};  // along which most are reduced
    Table<Index> shape = {};
    int stages = 0;
    std::string text = {};
  };

  static constexpr std::size_t shown = 4;  // the best and its runners-up
  static constexpr std::size_t most_alternatives = 48;
  static constexpr int large_graph = 600;  // nodes
  static constexpr Index unlimited = Index{1} << 62;

  static void for_each_shape(int axes, Index ranks, Table<Index>& sizes, const std::function<void()>& visit) {
    if (sizes.size() == axes) return ranks == 1 ? visit() : void();
    for (Index size = ranks; size >= (sizes.size() + 1 == axes ? ranks : 1); --size) {
      if (ranks % size != 0) continue;
      sizes.add(size);
      for_each_shape(axes, ranks / size, sizes, visit);
      sizes.drop_last();
    }
  }

  void draft_all(const Table<std::string_view>& names, Index ranks) {
    open_.clear();
    is_thorough_ = false;
    shape_ = {};
    for_each_shape(names.size(), ranks, shape_, [&] { add_shape(names, shape_); });
    // The prices of placements are only near those of their drafts, so the best shapes get more of those.
    std::set<std::vector<Index>> leading;
    for (auto next = open_.begin(); next != open_.end() && leading.size() < 2 && graph_.size() <= large_graph;
         ++next)
      leading.emplace(next->second.shape.begin(), next->second.shape.end());
    is_thorough_ = true;
    for (const std::vector<Index>& sizes : leading) {
      shape_ = {};
      for (const Index size : sizes) shape_.add(size);
      add_shape(names, shape_);
    }
  }

  /// Whether it is so much slower than the most promising draft that saving memory is of no use to it.
  bool is_hopeless(const Candidate& own) {
    constexpr double margin = 1.15;
    const bool is_so = prunes_ && own.without_optimizer > margin * open_.begin()->first;
    has_pruned_ = has_pruned_ || is_so;
    return is_so;
  }

  /// Many shapes do not suit a model, as one with more stages than it has layers. If none does, the first
  /// cause is the error.
  void attempt(const auto& work) {
    try {
      work();
    } catch (const Error&) {
      if (!first_error_) first_error_ = std::current_exception();
    }
  }

  [[nodiscard]] Options on(const MeshShape& mesh) const {
    Options options = options_;
    options.mesh = mesh;
    return options;
  }

  static MeshShape with(MeshShape mesh, MeshChoice choice) {
    MeshAccess::choice(mesh) = std::make_shared<MeshChoice>(std::move(choice));
    return mesh;
  }

  /// The first of its kind that neither the model nor the mesh has.
  [[nodiscard]] std::string_view free_name(const MeshShape& mesh, bool cuts_weights) const {
    constexpr std::string_view names[2][max_axes] = {{"dp", "dp2", "dp3", "dp4", "dp5", "dp6"},
                                                     {"tp", "tp2", "tp3", "tp4", "tp5", "tp6"}};
    return *std::ranges::find_if(names[cuts_weights ? 1 : 0], [&](std::string_view name) {
      return !has_axis(graph_, name) && !mesh.axes().contains(std::string(name));
    });
  }

  /// An empty name is that of an axis to add.
  void add_shape(const Table<std::string_view>& names, const Table<Index>& sizes) {
    MeshShape mesh;
    Table<Index> added;
    for (int k = 0; k < names.size(); ++k) {
      // Of two axes to add, only the outer one may be missing.
      if (names[k].empty() && sizes[k] == 1 && !added.empty()) return;
      if (names[k].empty() && sizes[k] > 1) added.add(sizes[k]);
      if (!names[k].empty() && (sizes[k] > 1 || k < graph_.axes.size()))
        MeshAccess::sizes(mesh).emplace(names[k], sizes[k]);
    }
    const Index micro_batches = MeshAccess::micro_batches(options_.mesh);
    if (micro_batches > 0 && asks_for(mesh, graph_, pipeline_axis))
      mesh = mesh.with_micro_batches(micro_batches);
    if (is_thorough_ && added.empty()) return;
    attempt([&] { added.empty() ? void(add_stages_of_zero(with(mesh, {}))) : add_placements(mesh, added); });
  }

  /// Of two axes, the outer one may cut no weights, since ZeRO can save memory along it.
  void add_placements(const MeshShape& given, const Table<Index>& sizes) {
    constexpr std::string_view for_now[] = {"(outer)", "(inner)"};
    MeshShape mesh = given;
    MeshChoice choice;
    for (int k = 0; k < sizes.size(); ++k) {
      choice.axes.push_back({for_now[k]});
      MeshAccess::sizes(mesh).emplace(for_now[k], sizes[k]);
    }
    const Options options = on(with(mesh, choice));
    Arrangement alone(graph_, options);
    if (sizes.size() == 1) return add_inner_placements(given, sizes, choice, alone);
    AddedAxis& outer = choice.axes.front();
    for (const std::vector<Pick>& picks :
         std::set{alone.search(outer, false, best), alone.search(outer, true, best)}) {
      Arrangement arrangement(graph_, options);
      arrangement.adopt(outer, picks);
      arrangement.place(outer);
      add_inner_placements(given, sizes, choice, arrangement);
    }
  }

  static std::vector<Pick> best(const PlacementSearch& ways) { return ways.best(); }

  void add_inner_placements(const MeshShape& given, const Table<Index>& sizes, MeshChoice choice,
                            const Arrangement& arrangement) {
    AddedAxis& inner = choice.axes.back();
    std::set<std::vector<Pick>> tried;
    bool has_hope = false;
    const auto add = [&](const std::vector<Pick>& picks) {
      if (!tried.insert(picks).second) return;
      MeshShape named = given;
      MeshChoice own = choice;
      arrangement.adopt(own.axes.back(), picks);
      for (int k = 0; AddedAxis & axis : own.axes) {
        axis.name = free_name(named, axis.cuts_most_weights);
        MeshAccess::sizes(named).emplace(axis.name, sizes[k++]);
      }
      attempt([&] { has_hope = add_stages_of_zero(with(named, std::move(own))) || has_hope; });
    };
    if (sizes.size() == 1) add(arrangement.search(inner, true, best));  // with every weight whole
    add(arrangement.search(inner, false, best));
    if (is_thorough_) {
      for (const auto& picks : arrangement.search(inner, false, [](const PlacementSearch& ways) {
             return ways.alternatives(most_alternatives);
           }))
        add(picks);
    }
    // At the higher price, a byte is dearer than any traffic that it saves.
    for (const double passes : {30.0, 30'000.0}) {
      inner.price = passes / options_.machines.memory_bandwidth;
      if (has_hope) add(arrangement.search(inner, false, best));
    }
  }

  /// Stage 1 shares out the optimizer's work too. The higher ones are for memory. Returns whether the mesh
  /// has any hope.
  bool add_stages_of_zero(const MeshShape& mesh) {
    const Candidate plain = add(mesh);
    if (is_hopeless(plain)) return false;
    if (options_.zero > 0 || plain.gradient_axis.empty()) return true;
    MeshChoice choice = *MeshAccess::choice(mesh);
    choice.zero_axis = options_.zero_axis.empty() ? std::string(plain.gradient_axis) : options_.zero_axis;
    for (bool fits = false; !fits && choice.zero < 3;) {
      ++choice.zero;
      fits = add(with(mesh, choice)).fits && choice.zero > 1;
    }
    return true;
  }

  /// Calls `use(draft, base of a percentage)`.
  auto with_draft(const MeshShape& mesh, const auto& use) const {
    Options options = on(mesh);
    Graph graph = arranged(graph_, options);
    const Topology topology = topology_alone(graph, mesh);
    Target target = target_for(sizes_of_launch(graph, topology), topology, kernels_,
                               options.threads > 0 ? options.threads : options.machines.threads, options);
    const Draft draft(std::move(graph), target, topology, options, options.dtype, rules_);
    return use(draft, options.budget.is_percent() || options.total_budget.is_percent()
                          ? draft.unchunked_bytes()
                          : 0);
  }

  static Candidate measured(const MeshShape& mesh, const Draft& draft, const Lowered& plan, Index held) {
    const Index arena = plan.arena_bytes();
    return {.mesh = mesh,
            .seconds = draft.seconds(plan),
            .bytes = arena + held,
            .arena = arena,
            .held = held,
            .text = launch_text(plan, mesh)};
  }

  Candidate add(const MeshShape& mesh) {
    return with_draft(mesh, [&](const Draft& draft, Index unchunked) {
      const Plan& held = draft.held().plan;
      const Index spare = draft.total(unchunked) - held.total_bytes,
                  room = std::min(options_.budget.limit(unchunked), spare);
      Lowered plan = draft.start(room);
      const Index arena = plan.arena_bytes();
      draft.wait_less(plan, arena <= room ? room : unlimited);
      Candidate own = measured(mesh, draft, plan, held.total_bytes);
      own.fits = arena <= room;
      own.shape = shape_;
      own.stages = plan.graph().pipeline.layers.size();
      own.without_optimizer =
          own.seconds - static_cast<double>(draft.held().swept) / options_.machines.memory_bandwidth;
      if (const int axis = main_gradient_axis(plan.graph(), plan.ranges()); axis != none)
        own.gradient_axis = plan.graph().axes[axis];
      // A guess: each halving of the arena adds a little, and a pass for the norm nearly a step.
      const Index early = draft.may_update_early() ? held.gradient_bytes : 0;
      const double halvings =
          own.fits || room <= 0
              ? 0
              : static_cast<double>(std::bit_width(static_cast<std::uint64_t>(arena / room)));
      const double promise = own.seconds * (room <= 0 ? 2 : 1 + halvings / 16);
      own.held -= early;
      open_.emplace(spare + early > 0 ? promise : std::numeric_limits<double>::infinity(), own);
      return own;
    });
  }

  /// Its plan is the smallest if none fits.
  [[nodiscard]] Candidate fitted(const MeshShape& mesh) const {
    return with_draft(mesh, [&](const Draft& draft, Index unchunked) {
      try {
        auto [plan, limit] = draft.fit(unchunked);
        draft.wait_less(plan, limit);
        Candidate own = measured(mesh, draft, plan, draft.held(plan.graph()).plan.total_bytes);
        own.fits = own.bytes <= draft.total(unchunked);
        return own;
      } catch (const OverBudget& refusal) {
        return Candidate{.mesh = mesh, .arena = refusal.least};
      }
    });
  }

  /// Of two plans that are all but equally fast, the one with fewer axes is easier to follow.
  void keep(const Candidate& own) {
    fitting_.emplace(
        own.seconds * (1 + 0.002 * static_cast<double>(MeshAccess::choice(own.mesh)->axes.size())), own);
  }

  /// How a budget slows a plan depends most on its number of stages, so the best with each number go first.
  void fit_the_best() {
    std::set<std::pair<double, Index>> known;  // other picks may come to the same graph
    const auto fit = [&](double promise, const Candidate& candidate) {
      const bool could_win = fitting_.empty() || candidate.seconds < fitting_.begin()->first;
      if (candidate.fits || !could_win || !std::isfinite(promise) ||
          !known.emplace(candidate.seconds, candidate.bytes).second)
        return false;
      if (!tried_.emplace(candidate.seconds, candidate.bytes).second) return true;
      attempt([&] {
        if (const Candidate own = fitted(candidate.mesh); own.fits) keep(own);
      });
      return true;
    };
    for (const auto& [promise, candidate] : open_) {
      if (candidate.fits) keep(candidate);
    }
    std::set<int> depths;
    for (const auto& [promise, candidate] : open_) {
      if (depths.insert(candidate.stages).second) fit(promise, candidate);
    }
    constexpr int few = 12, many = 24;
    int planned = 0;
    for (const auto& [promise, candidate] : open_) {
      if (planned < (fitting_.empty() ? many : few)) planned += fit(promise, candidate) ? 1 : 0;
    }
    // Those that hold least may have been passed over for their time.
    for (const Candidate& frugal : fitting_.empty() ? most_frugal() : std::vector<Candidate>()) {
      attempt([&] { too_large_.push_back(fitted(frugal.mesh)); });
      if (!too_large_.empty() && too_large_.back().fits) keep(too_large_.back());
    }
  }

  /// They are tried whenever nothing else fits, so the figure that an error gives is one that works.
  [[nodiscard]] std::vector<Candidate> most_frugal() const {
    std::set<const Candidate*> found;
    std::vector<Candidate> all;
    // How far the planner can shrink an arena is not known yet.
    for (const Index shrinking : {1, 16, 256, 1 << 20}) {
      const Candidate& least =
          std::ranges::min_element(open_, {}, [&](const auto& entry) {
            return (options_.total_budget.is_set() ? entry.second.held : 0) + entry.second.arena / shrinking;
          })->second;
      if (found.insert(&least).second) all.push_back(least);
    }
    return all;
  }

  [[noreturn]] void refuse(Index ranks) const {
    if (too_large_.empty()) std::rethrow_exception(first_error_);
    // One that meets the budget for activations has all its bytes counted.
    const Candidate least = std::ranges::min(too_large_, {}, [](const Candidate& own) {
      return own.bytes > 0 ? std::pair(0, own.bytes) : std::pair(1, own.arena);
    });
    const bool is_total = least.bytes > 0;
    const Index needed = is_total ? least.bytes : least.arena;
    throw OverBudget(
        text("tgraph::plan_for: no plan for ", ranks, " ranks fits the ",
             is_total ? "total_budget" : "budget", ". The least that the search finds is ",
             bytes_text(needed), " a rank (", needed, " bytes)", is_total ? ", on " + least.text : "", "."),
        (is_total ? options_.total_budget : options_.budget).limit(0), needed);
  }

  [[nodiscard]] std::string report() const {
    std::string out;
    std::set<std::string> seen;
    for (const auto& [rank, own] : fitting_) {
      if (seen.size() == shown || !seen.insert(own.text.substr(0, own.text.find(" ("))).second) continue;
      out += text(seen.size() == 1 ? "chosen: " : "runner-up: ", own.text, ", predicted ",
                  seconds_text(own.seconds), " and ", bytes_text(own.bytes), "\n");
    }
    const Options options = on(fitting_.begin()->second.mesh);
    if (MeshAccess::choice(options.mesh)->axes.empty()) return out;
    Arrangement arrangement(graph_, options);
    arrangement.place_all(false);
    const Graph& placed = arrangement.forward();
    std::string axes;
    for (const int axis : placed.meshes[0].axes) {
      if (axis != placed.pipeline.axis) axes += text(axes.empty() ? "" : ", ", placed.axes[axis]);
    }
    return text(out, "to pin it, with Grid = Mesh<", axes, ">:\n",
                annotations_text(placed, graph_.dists.size(), graph_.axes.size()));
  }

  const Graph& graph_;
  GraphKernels kernels_;
  const Options& options_;
  const Rules* rules_;
  std::multimap<double, Candidate> open_;     // by the time that they are likely to take within the budgets
  std::multimap<double, Candidate> fitting_;  // by their time
  std::vector<Candidate> too_large_;
  std::set<std::pair<double, Index>> tried_;  // a second round follows only if none of these has fitted
  std::exception_ptr first_error_;
  Table<Index> shape_;  // that is being tried
  bool is_thorough_ = false, prunes_ = true, has_pruned_ = false;
};

}  // namespace tgraph::detail
