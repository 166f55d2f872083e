// A limit on memory, and sizes in bytes as people write them.
#pragma once

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/entry.hpp>
#include <tgraph/core/error.hpp>

namespace tgraph {

/// The most memory that a rank may take: for activations as `Options::budget`, or for everything as
/// `Options::total_budget`.
class Budget {
 public:
  /// No limit.
  Budget() = default;

  static Budget bytes(Index count) { return {static_cast<double>(count), false}; }

  /// Of the plan's `unchunked_activation_bytes`. A total's base also has all the state of a plan with no
  /// budget.
  static Budget percent(double share) { return {share, true}; }

  /// As little as the planner can reach.
  static Budget least() {
    Budget budget;
    budget.amount_ = 0;
    return budget;
  }
  [[nodiscard]] bool is_set() const { return amount_ < std::numeric_limits<double>::infinity(); }
  [[nodiscard]] bool is_least() const { return amount_ == 0; }

  [[nodiscard]] bool is_percent() const { return is_percent_; }

  /// From text such as `256MiB`, `1.5 GB`, `4096` (bytes) or `25%`.
  TGRAPH_ENTRY explicit Budget(const std::string& text);

  /// In bytes, given the base of a percentage.
  [[nodiscard]] Index limit(Index unchunked_bytes) const {
    constexpr double unlimited = 0x1p62;
    const double limit = is_percent_ ? amount_ * static_cast<double>(unchunked_bytes) / 100 : amount_;
    return static_cast<Index>(std::min(limit, unlimited));
  }

 private:
  Budget(double amount, bool is_percent) : amount_(amount), is_percent_(is_percent) {
    if (!(amount > 0))
      detail::fail("tgraph: the budget is ", amount, is_percent ? "%" : " bytes", "; it must be above 0.");
  }

  double amount_ = std::numeric_limits<double>::infinity();
  bool is_percent_ = false;
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTNEXTLINE(misc-definitions-in-headers)
TGRAPH_ENTRY Budget::Budget(const std::string& text) {
  using Unit = std::pair<std::string_view, double>;
  constexpr Unit units[] = {{"", 1},         {"B", 1},        {"KiB", 0x1p10}, {"MiB", 0x1p20},
                            {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"kB", 1e3},     {"KB", 1e3},
                            {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {"%", 1}};
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  double number = 0;
  std::string unit;
  const bool has_number = static_cast<bool>(in >> number);
  in >> unit >> std::ws;
  const Unit* const found = std::ranges::find(units, unit, &Unit::first);
  if (!has_number || !in.eof() || found == std::end(units)) {
    detail::fail("tgraph: cannot read the budget '", text, "'. Write it as in 256MiB, 2GB, 4096 or 25%.");
  }
  *this = {number * found->second, unit == "%"};
}
#endif

/// What bind throws if no plan fits the budget. Both are in bytes.
struct OverBudget : Error {
  OverBudget(const std::string& message, Index asked, Index needed)
      : Error(message), limit(asked), least(needed) {}
  Index limit, least;
};

namespace detail {

/// `12.4 MiB`, rounded up, so that a budget copied from it is enough.
inline std::string bytes_text(Index bytes) {
  constexpr const char* units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < std::size(units); ++unit) amount /= 1024;
  return text(&std::fixed, std::setprecision(unit == 0 ? 0 : 1), std::ceil(amount * 10) / 10, " ",
              units[unit]);
}

[[noreturn]] inline void refuse_budget(Index limit, Index least, const std::string& peak) {
  const std::string message = text("tgraph::bind: a budget of ", bytes_text(limit),
                                   " is too small. The least that the planner finds for this graph is ",
                                   bytes_text(least), " (", least, " bytes), at ", peak, ".");
#ifdef __cpp_exceptions
  throw OverBudget(message, limit, least);
#else
  fail(message);
#endif
}

}  // namespace detail
}  // namespace tgraph
