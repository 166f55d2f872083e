// Which rule updates which parameters. The rules' types are erased here, so one program serves them all.
#pragma once

#include <any>
#include <map>
#include <tgraph/core/dim.hpp>
#include <tgraph/cpu/sweep.hpp>
#include <tgraph/optim/names.hpp>
#include <tgraph/optim/rules.hpp>
#include <tgraph/optim/schedule.hpp>

namespace tgraph {
namespace detail {

using SettingList = std::vector<std::pair<const char*, double*>>;

/// The settings that a checkpoint follows: a rule's members of type double that have the built-in rules'
/// names.
template <class Rule>
SettingList settings_in(std::any& erased) {
  Rule& rule = std::any_cast<Rule&>(erased);
  SettingList found = {{"lr", &rule.lr}};
#define TGRAPH_SETTING(name) \
  if constexpr (requires(double* value) { value = &rule.name; }) found.emplace_back(#name, &rule.name)
  TGRAPH_SETTING(weight_decay);
  TGRAPH_SETTING(momentum);
  TGRAPH_SETTING(beta1);
  TGRAPH_SETTING(beta2);
  TGRAPH_SETTING(eps);
  TGRAPH_SETTING(alpha);
  TGRAPH_SETTING(lr_decay);
#undef TGRAPH_SETTING
  return found;
}

/// All that a rule's type says.
struct RuleKind {
  std::span<const std::string_view> state;
  bool is_layerwise;
  std::span<const bool> small_signs;
  SettingList (*settings)(std::any& rule);
  void (*validate)(const std::any& rule);
  void (*sweep)(const std::any& rule, double rate_scale, const SweepCall&);

  /// Whether it keeps the state of a parameter that is stored so in 8 bits.
  [[nodiscard]] bool rounds(DType stored) const {
    return !small_signs.empty() && compute_type(stored) == DType::f32;
  }
  [[nodiscard]] bool needs_master(DType stored) const {
    return is_narrow(stored) && (stored != DType::bf16 || small_signs.empty());
  }
};

template <UpdateRule Rule, class Arch>
void sweep_with(const std::any& erased, double rate_scale, const SweepCall& call) {
  Rule rule = std::any_cast<const Rule&>(erased);
  rule.lr *= rate_scale;
  call.segments->dtype() == DType::f32 ? cpu::sweep<f32, Rule, Arch>(rule, call)
                                       : cpu::sweep<f64, Rule, Arch>(rule, call);
}

template <UpdateRule Rule, class Arch>
inline constexpr RuleKind rule_kind{Rule::state,
                                    LayerwiseRule<Rule>,
                                    small_signs<Rule>(),
                                    settings_in<Rule>,
                                    []([[maybe_unused]] const std::any& erased) {
                                      if constexpr (requires(const Rule& rule) { rule.validate(); })
                                        std::any_cast<const Rule&>(erased).validate();
                                    },
                                    sweep_with<Rule, Arch>};

struct RuleGroup {
  Names names;
  std::any rule;
  const RuleKind* kind;
};

/// All that is compiled for a rule is reached from here.
template <UpdateRule Rule, class Arch = xsimd::default_arch>
std::vector<RuleGroup> one_group(const Rule& rule) {
  return {{{}, rule, &rule_kind<Rule, Arch>}};
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TGRAPH_BUILT_IN_SWEEPS(keywords)                      \
  keywords std::vector<RuleGroup> one_group(const Sgd&);      \
  keywords std::vector<RuleGroup> one_group(const Momentum&); \
  keywords std::vector<RuleGroup> one_group(const Adam&);     \
  keywords std::vector<RuleGroup> one_group(const AdamW&);    \
  keywords std::vector<RuleGroup> one_group(const AdamW8&);   \
  keywords std::vector<RuleGroup> one_group(const AmsGrad&);  \
  keywords std::vector<RuleGroup> one_group(const RmsProp&);  \
  keywords std::vector<RuleGroup> one_group(const Adagrad&);  \
  keywords std::vector<RuleGroup> one_group(const Lion&);     \
  keywords std::vector<RuleGroup> one_group(const Lamb&)
// NOLINTEND(bugprone-macro-parentheses)

#ifdef TGRAPH_RUNTIME
TGRAPH_BUILT_IN_SWEEPS(extern template);
#endif

template <class Lazy>
class LazyRules;

}  // namespace detail

/// An update rule, and any groups of parameters that have one of their own. A rule converts to it.
class Optimizer {
 public:
  template <UpdateRule Rule, class Arch = xsimd::default_arch>
  Optimizer(const Rule& rule) : groups_(detail::one_group<Rule, Arch>(rule)) {}

  /// With one more group. A name is a parameter's, or that of a struct of them. No parameter may be in two.
  [[nodiscard]] Optimizer with(const std::vector<std::string>& names, const UpdateRule auto& rule) const {
    Optimizer more = *this;
    more.groups_.emplace_back(Optimizer(rule).groups_[0]).names = names;
    return more;
  }

  /// The settings of group 0, which has the parameters that no other names, or of those from `with`, in their
  /// order. They may change between steps.
  template <UpdateRule Rule>
  [[nodiscard]] Rule& rule(std::size_t group = 0) {
    Rule* found = group < groups_.size() ? std::any_cast<Rule>(&groups_[group].rule) : nullptr;
    if (found == nullptr)
      detail::fail("tgraph::Optimizer: there is no group ", group, " with a rule of this type.");
    return *found;
  }

  /// From the next step on, every group's rate is its `lr` times `factor`.
  void scale_rates(double factor) {
    detail::check_non_negative("Optimizer::scale_rates", "the factor", factor);
    rate_scale_ = factor;
  }

 private:
  template <class Lazy>
  friend class detail::LazyRules;
  std::vector<detail::RuleGroup> groups_;
  double rate_scale_ = 1;
};

namespace detail {

/// See `Segment::draw`.
inline std::uint32_t first_draw(std::string_view parameter) {
  return static_cast<std::uint32_t>(random_bits(key_of(parameter), 0));
}

/// The elements that one sweep updates.
struct Cohort {
  int rule = 0;
  Segments segments = Segments();
  std::vector<Norms> measured = {};  // for a layerwise rule: of each segment
  std::vector<Norms> totals = {};    // and of each tensor
};

/// An Optimizer, once state has been made for its rules. It is a template so that a file that does not use it
/// does not instantiate its containers.
template <class Lazy>
class LazyRules {
 public:
  /// By names such as `0/lr`, with the number of the group.
  using Settings = std::map<std::string, double>;

  explicit LazyRules(const Optimizer& optimizer)
      : optimizer_(optimizer), original_(optimizer.groups_), first_scale_(optimizer.rate_scale_) {
    validate();
  }

  [[nodiscard]] Settings settings() const { return settings_of(optimizer_.groups_, optimizer_.rate_scale_); }
  [[nodiscard]] Settings first_settings() const { return settings_of(original_, first_scale_); }
  void set(const Settings& settings) {
    for_each_setting(optimizer_.groups_, optimizer_.rate_scale_, [&](const std::string& name, double& value) {
      if (const auto found = settings.find(name); found != settings.end()) value = found->second;
    });
  }

  [[nodiscard]] Optimizer& optimizer() { return optimizer_; }
  [[nodiscard]] int count() const { return static_cast<int>(original_.size()); }
  [[nodiscard]] const RuleKind& kind(int rule) const {
    return *original_[static_cast<std::size_t>(rule)].kind;
  }

  [[nodiscard]] const std::any& rule(int number) const {
    return optimizer_.groups_[static_cast<std::size_t>(number)].rule;
  }
  [[nodiscard]] double rate_scale() const { return optimizer_.rate_scale_; }

  void validate() const {
    if (optimizer_.groups_.empty()) fail("tgraph: this optimizer was moved from.");
    const auto same = [](const auto& a, const auto& b) { return a.kind == b.kind && a.names == b.names; };
    if (!std::ranges::equal(optimizer_.groups_, original_, same))
      fail(
          "tgraph::Optimizer: the settings of its rules may change between steps, but not their types or "
          "groups.");
    for (const auto& group : optimizer_.groups_) group.kind->validate(group.rule);
  }

  /// The rule of each parameter.
  [[nodiscard]] std::vector<int> assign(const Names& names) const {
    std::vector<int> rules(names.size());
    for (std::size_t group = 1; group < original_.size(); ++group) {
      const std::vector<bool> chosen = chosen_by(original_[group].names, names);
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (chosen[i] && std::exchange(rules[i], static_cast<int>(group)) != 0)
          fail("tgraph::Optimizer: the parameter ", names[i], " is in two groups.");
      }
    }
    return rules;
  }

  /// `complete(totals)` adds in the norms of the pieces that other ranks hold.
  void apply(Cohort& cohort, Index step, double gradient_scale, Executor& executor,
             const auto& complete) const {
    const auto& group = optimizer_.groups_[static_cast<std::size_t>(cohort.rule)];
    SweepCall call{&cohort.segments, step, gradient_scale, &executor};
    if (group.kind->is_layerwise) {
      call.measured = cohort.measured.data();
      group.kind->sweep(group.rule, optimizer_.rate_scale_, call);
      std::ranges::fill(cohort.totals, Norms{});
      for (const Segment& segment : cohort.segments.all()) {
        Norms& total = cohort.totals[static_cast<std::size_t>(segment.tensor)];
        total.weight += call.measured->weight;
        total.direction += call.measured++->direction;
      }
      complete(std::span(cohort.totals));
      call.measured = nullptr;
      call.totals = cohort.totals.data();
    }
    group.kind->sweep(group.rule, optimizer_.rate_scale_, call);
  }

 private:
  using Groups = std::vector<RuleGroup>;

  static void for_each_setting(Groups& groups, double& rate_scale, const auto& visit) {
    visit("rate_scale", rate_scale);
    for (std::size_t g = 0; g < groups.size(); ++g) {
      for (const auto& [name, value] : groups[g].kind->settings(groups[g].rule))
        visit(text(g, "/", name), *value);
    }
  }

  static Settings settings_of(Groups groups, double rate_scale) {
    Settings settings;
    for_each_setting(groups, rate_scale,
                     [&](const std::string& name, double value) { settings[name] = value; });
    return settings;
  }

  Optimizer optimizer_;
  Groups original_;
  double first_scale_;
};

using Rules = LazyRules<void>;

}  // namespace detail
}  // namespace tgraph
