// An optimizer for parameters that are the caller's own: spans, containers, and Hana structs of those.
#pragma once

#include <boost/hana/accessors.hpp>
#include <boost/hana/adapt_struct.hpp>
#include <boost/hana/define_struct.hpp>
#include <boost/hana/for_each.hpp>
#include <map>
#include <ranges>
#include <tgraph/core/guards.hpp>
#include <tgraph/tensor/memory.hpp>
#include <tgraph/train/optimizer.hpp>

namespace tgraph {
namespace detail {

template <class T>
concept StoredFloat =
    std::same_as<T, f32> || std::same_as<T, f64> || std::same_as<T, bf16> || std::same_as<T, f16>;

struct FlatTensor {
  std::byte* data = nullptr;
  Index count = 0;
  DType dtype = DType::f32;
  friend bool operator==(const FlatTensor&, const FlatTensor&) = default;
};

/// Appends the tensors in `tree`, and their names if `names` is set.
template <bool Writes, class Tree>
void flatten(Tree& tree, std::vector<FlatTensor>& tensors, Names* names, const std::string& path = {}) {
  const auto descend = [&](auto& part, const auto& name) {
    flatten<Writes>(part, tensors, names,
                    names == nullptr ? path : text(path, path.empty() ? "" : ".", name));
  };
  const auto add = [&]<class T>(T* data, Index count) {
    using Plain = std::remove_const_t<T>;
    static_assert(!Writes || !std::is_const_v<T>, "tgraph: an optimizer cannot update const parameters.");
    tensors.push_back({reinterpret_cast<std::byte*>(const_cast<Plain*>(data)), count, dtype_of<Plain>});
    if (names != nullptr) names->push_back(path.empty() ? "0" : path);
  };
  if constexpr (StoredFloat<std::remove_const_t<Tree>>) {
    add(&tree, 1);
  } else if constexpr (requires {
                         requires StoredFloat<std::remove_cvref_t<decltype(*std::ranges::data(tree))>>;
                       }) {
    add(std::ranges::data(tree), std::ranges::ssize(tree));
  } else if constexpr (boost::hana::Struct<std::remove_const_t<Tree>>::value) {
    boost::hana::for_each(boost::hana::accessors<std::remove_const_t<Tree>>(), [&](auto member) {
      descend(boost::hana::second(member)(tree), boost::hana::first(member).c_str());
    });
  } else if constexpr (std::ranges::range<Tree> && !StoredFloat<std::ranges::range_value_t<Tree>>) {
    std::size_t number = 0;
    for (auto& part : tree) descend(part, number++);
  } else {
    static_assert(sizeof(Tree) == 0,
                  "tgraph: parameters are contiguous floats, or ranges or Hana structs of those.");
  }
}

struct StandaloneAccess;

}  // namespace detail

struct StandaloneOptions {
  /// The most that the norm of all gradients together may be. 0 is no limit.
  double clip = 0;
  /// Weight decay applies to all parameters but these. A name is a path, as in `layers.0.bias`.
  std::vector<std::string> no_decay = {};
  /// Whether to skip a step whose gradient is not finite. Like clipping, it takes one more read of them.
  bool check_finite = true;
  /// 0 is OMP_NUM_THREADS, or else all cores.
  int threads = 0;
};

struct UpdateResult {
  double grad_norm = 0;  // before clipping; 0 if neither clipping nor the check asked for it
  bool skipped = false;  // the gradient was not finite, and nothing has changed
};

namespace detail {

/// A template, so that only its users compile it.
template <class Arch>
class Standalone {
 public:
  explicit Standalone(const Optimizer& optimizer, StandaloneOptions options = {})
      : rules_(optimizer), options_(std::move(options)) {
    check_non_negative("StandaloneOptimizer", "clip", options_.clip);
    check_non_negative("StandaloneOptimizer", "threads", options_.threads);
  }

  [[nodiscard]] Optimizer& optimizer() { return rules_.optimizer(); }

  /// Both arguments list tensors in one order, with the sizes and types of the first step. The gradient of a
  /// 16-bit parameter is f32. An empty gradient leaves its parameter, and that one's step count, alone.
  /// After an Error, nothing has changed.
  template <class Parameters, class Gradients>
  UpdateResult step(Parameters&& parameters, const Gradients& gradients) {
    const auto pass = list<true>(parameters);
    gradients_.clear();
    flatten<false>(gradients, gradients_, nullptr);
    return update();
  }

 private:
  friend struct StandaloneAccess;

  struct Member {
    FlatTensor weight;
    std::size_t cohort = 0;
    Index offset = 0;  // in the cohort's state
    Index lag = 0;
    bool decay = true;
  };

  /// Begins a call on `parameters`.
  template <bool Writes>
  [[nodiscard]] Door::Pass list(auto& parameters) {
    Door::Pass pass = door_.enter("optimizer");
    const bool is_first = members_.empty();
    if (is_first) names_.clear();
    weights_.clear();
    flatten<Writes>(parameters, weights_, is_first ? &names_ : nullptr);
    return pass;
  }

  void prepare() {
    rules_.validate();
    check_lists();
    if (members_.empty()) make_state();
    for (std::size_t i = 0; i < members_.size(); ++i) members_[i].weight = weights_[i];
  }

  UpdateResult update() {
    prepare();
    list_segments();
    TeamExecutor executor(options_.threads > 0 ? options_.threads : available_threads());
    double squares = 0;
    for (const Cohort& cohort : cohorts_) {
      if (options_.check_finite || options_.clip > 0)
        squares += cpu::square_norm<Arch>(cohort.segments, executor);
    }
    const double norm = std::sqrt(squares);
    if (!std::isfinite(norm)) return {norm, true};
    ++steps_;
    for (Cohort& cohort : cohorts_)
      rules_.apply(cohort, steps_, clip_factor(norm, options_.clip), executor, [](auto /*totals*/) {});
    for (std::size_t i = 0; i < members_.size(); ++i) members_[i].lag += gradients_[i].count == 0 ? 1 : 0;
    return {norm, false};
  }

  void check_lists() {
    if (weights_.size() != gradients_.size() || weights_.size() != names_.size()) {
      fail("tgraph::StandaloneOptimizer: it is given ", weights_.size(), " parameters and ",
           gradients_.size(), " gradients",
           members_.empty() ? "" : text(", and has state for ", names_.size()), ".");
    }
    bool moved = members_.empty();
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const FlatTensor& weight = weights_[i];
      const auto refuse = [&](const char* other, const FlatTensor& tensor) {
        fail("tgraph::StandaloneOptimizer: the parameter ", names_[i], " is ", weight.count, " of ",
             name_of(weight.dtype), ", but ", other, " ", tensor.count, " of ", name_of(tensor.dtype), ".");
      };
      const FlatTensor& gradient = gradients_[i];
      if (gradient.count != 0 &&
          (gradient.count != weight.count || gradient.dtype != compute_type(weight.dtype)))
        refuse("its gradient is", gradient);
      if (members_.empty()) continue;
      const FlatTensor& before = members_[i].weight;
      if (before.count != weight.count || before.dtype != weight.dtype) refuse("it was", before);
      moved = moved || before.data != weight.data;
    }
    if (moved) refuse_overlap();
  }

  // A tied parameter would be stepped twice.
  void refuse_overlap() const {
    std::multimap<const std::byte*, std::size_t> by_address;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i].count > 0) by_address.emplace(weights_[i].data, i);
    }
    for (auto next = by_address.begin(); next != by_address.end();) {
      const std::size_t i = next++->second;
      const std::byte* end = weights_[i].data + weights_[i].count * size_of(weights_[i].dtype);
      if (next == by_address.end() || !std::less{}(next->first, end)) continue;
      fail("tgraph::StandaloneOptimizer: the parameters ", names_[i], " and ", names_[next->second],
           " share memory. List a tied parameter once, with the sum of its gradients.");
    }
  }

  void make_state() {
    const std::vector<int> rules = rules_.assign(names_);
    const std::vector<bool> exempt = chosen_by(options_.no_decay, names_);
    std::vector<Member> members;
    std::vector<std::pair<int, DType>> keys;
    std::vector<Index> sizes;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const std::pair key(rules[i], weights_[i].dtype);
      const auto cohort = static_cast<std::size_t>(std::ranges::find(keys, key) - keys.begin());
      if (cohort == keys.size()) keys.push_back(key);
      sizes.resize(keys.size());
      members.push_back({weights_[i], cohort, sizes[cohort], 0, !exempt[i]});
      sizes[cohort] += round_up(weights_[i].count, SmallState::length);
    }
    cohorts_.clear();
    state_.clear();
    for (std::size_t c = 0; c < keys.size(); ++c) {
      const auto [rule, dtype] = keys[c];
      const RuleKind& kind = rules_.kind(rule);
      const Index size = size_of(compute_type(dtype)), values = std::ssize(kind.state) * sizes[c];
      const Index masters = kind.needs_master(dtype) ? sizes[c] * size : 0;
      state_.push_back(
          Memory::zeros(masters + (kind.rounds(dtype) ? SmallState::bytes_for(values) : values * size),
                        "the optimizer's state"));
      const SmallState small =
          kind.rounds(dtype) ? SmallState::in(state_.back().data() + masters, values) : SmallState{};
      cohorts_.push_back({rule, Segments(dtype, sizes[c], small)});
      if (rules_.kind(rule).is_layerwise) cohorts_.back().totals.resize(weights_.size());
    }
    members_ = std::move(members);
  }

  /// The first `count` elements of parameter `i`.
  [[nodiscard]] Segment segment_of(std::size_t i, Index count) const {
    const Member& member = members_[i];
    const Cohort& cohort = cohorts_[member.cohort];
    const Index bytes = size_of(cohort.segments.dtype());
    Segment segment{.weights = member.weight.data,
                    .gradients = gradients_[i].data,
                    .state = state_[member.cohort].data() + member.offset * bytes,
                    .count = count,
                    .lag = member.lag,
                    .tensor = cohort.totals.empty() ? 0 : static_cast<int>(i),
                    .decay = member.decay};
    if (is_narrow(member.weight.dtype)) segment.stored = std::exchange(segment.weights, nullptr);
    if (rules_.kind(cohort.rule).needs_master(member.weight.dtype))
      segment.weights = std::exchange(segment.state, segment.state + cohort.segments.stride() * bytes);
    if (cohort.segments.rounds()) {
      segment.state = reinterpret_cast<std::byte*>(cohort.segments.small().codes + member.offset);
      segment.draw = first_draw(names_[i]);
    }
    return segment;
  }

  void list_segments() {
    for (Cohort& cohort : cohorts_) cohort.segments.clear();
    for (std::size_t i = 0; i < members_.size(); ++i)
      cohorts_[members_[i].cohort].segments.add(segment_of(i, gradients_[i].count));
    for (Cohort& cohort : cohorts_) cohort.measured.resize(cohort.segments.all().size());
  }

  Rules rules_;
  StandaloneOptions options_;
  Names names_;
  std::vector<FlatTensor> weights_, gradients_;  // of the step in progress
  std::vector<Member> members_;
  std::vector<Cohort> cohorts_;
  std::vector<Memory> state_;  // of each cohort: the masters if it has any, then its rule's values
  Index steps_ = 0;
  Door door_;
};

}  // namespace detail

/// Keeps the state of an Optimizer's rules, and f32 masters for bf16 and f16 parameters.
class StandaloneOptimizer : public detail::Standalone<xsimd::default_arch> {
 public:
  using Standalone::Standalone;
};

}  // namespace tgraph
