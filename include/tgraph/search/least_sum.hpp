// Finds the values of some variables that make a sum of tables least, where each table has a few of them. It
// eliminates one variable after another, which is exact, and quick on graphs that are mostly chains. Where a
// table would grow too large, it eliminates the variable from parts of the sum apart, and may miss the least.
#pragma once

#include <algorithm>
#include <limits>
#include <set>
#include <tgraph/graph/table.hpp>

namespace tgraph::detail {

class LeastSum {
 public:
  /// The cost of what must not be.
  static constexpr double barred = 1e30;

  /// Returns its number.
  int add_variable(int values) { return values_.add(values); }
  [[nodiscard]] int variables() const { return values_.size(); }
  [[nodiscard]] int values(int variable) const { return values_[variable]; }

  /// Adds `cost(value of a, value of b)`. With `b` as `none`, that value is 0.
  void add(int a, int b, const auto& cost) {
    Term term;
    const int columns = b == none ? 1 : values_[b];
    if (values_[a] > 1) term.variables.add(a);
    if (columns > 1) term.variables.add(b);
    for (int i = 0; i < values_[a]; ++i) {
      for (int k = 0; k < columns; ++k) term.costs.add(cost(i, k));
    }
    if (!term.variables.empty()) terms_.add(term);
  }

  /// The value of each variable, with `fixed` at `value` unless it is `none`. Of equal sums, the earlier
  /// values win.
  [[nodiscard]] Table<int> solve(int fixed = none, int value = 0) const {
    LeastSum copy = *this;
    if (fixed != none)
      copy.add(fixed, none, [value](int own, int /*unused*/) { return own == value ? 0 : barred; });
    return copy.eliminate_all();
  }

  [[nodiscard]] double sum(const Table<int>& chosen) const {
    double total = 0;
    for (const Term& term : terms_) total += at(term, chosen);
    return total;
  }

 private:
  static constexpr double most_entries = 8192;

  /// Row-major.
  struct Term {
    Table<int> variables;
    Table<double> costs;
    bool is_used = false;
  };

  [[nodiscard]] double at(const Term& term, const Table<int>& chosen) const {
    int index = 0;
    for (const int variable : term.variables) index = index * values_[variable] + chosen[variable];
    return term.costs[index];
  }

  /// Those of the terms, with `last` at the end.
  [[nodiscard]] Table<int> variables_of(const Table<int>& terms, int last) const {
    Table<int> all;
    for (const int term : terms) {
      for (const int variable : terms_[term].variables) {
        if (variable != last && !terms_[term].is_used) all.intern(variable);
      }
    }
    all.add(last);
    return all;
  }

  [[nodiscard]] double entries(const Table<int>& variables) const {
    double count = 1;
    for (const int variable : variables) count *= values_[variable];
    return count;
  }

  /// The least sum of the terms over the values of `variable`, as a term of their other variables.
  [[nodiscard]] Term least_over(const Table<int>& terms, int variable, Table<int>& chosen) const {
    Term least{variables_of(terms, variable), {}};
    least.variables.drop_last();
    for (const int other : least.variables) chosen[other] = 0;
    for (auto left = static_cast<int>(entries(least.variables)); left > 0; --left) {
      least.costs.add(choose(terms, variable, chosen));
      for (int k = least.variables.size() - 1;
           k >= 0 && ++chosen[least.variables[k]] == values_[least.variables[k]]; --k)
        chosen[least.variables[k]] = 0;
    }
    return least;
  }

  /// Gives `variable` its best value beside those that the others have, and returns the sum of the terms.
  double choose(const Table<int>& terms, int variable, Table<int>& chosen) const {
    double least = std::numeric_limits<double>::infinity();
    int best = 0;
    for (chosen[variable] = 0; chosen[variable] < values_[variable]; ++chosen[variable]) {
      double total = 0;
      for (const int term : terms) total += at(terms_[term], chosen);
      if (total >= least) continue;
      least = total;
      best = chosen[variable];
    }
    chosen[variable] = best;
    return least;
  }

  /// Groups of the terms, each of which gives a table that is small enough.
  [[nodiscard]] Table<Table<int>> parts_of(const Table<int>& terms, int variable) const {
    Table<Table<int>> parts;
    for (const int term : terms) {
      const auto has_room = [&](Table<int> part) {
        part.add(term);
        return entries(variables_of(part, variable)) <= most_entries;
      };
      const auto number = static_cast<int>(std::ranges::find_if(parts, has_room) - parts.begin());
      parts[number == parts.size() ? parts.add({}) : number].add(term);
    }
    return parts;
  }

  Table<int> eliminate_all() {
    Table<Table<int>> having(variables());
    for (int term = 0; term < terms_.size(); ++term) {
      for (const int variable : terms_[term].variables) having[variable].add(term);
    }
    // The variable whose table is smallest goes first.
    std::set<std::pair<double, int>> queue;
    Table<double> sizes(variables());
    const auto requeue = [&](int variable) {
      queue.erase({sizes[variable], variable});
      queue.emplace(sizes[variable] = entries(variables_of(having[variable], variable)), variable);
    };
    for (int variable = 0; variable < variables(); ++variable) requeue(variable);
    Table<int> order, chosen(variables());
    while (!queue.empty()) {
      const int variable = order[order.add(queue.extract(queue.begin()).value().second)];
      for (const int term : std::exchange(having[variable], {})) {
        if (!terms_[term].is_used) having[variable].add(term);
      }
      Table<int> neighbours = variables_of(having[variable], variable);
      neighbours.drop_last();
      for (const Table<int>& part : parts_of(having[variable], variable)) {
        const int made = terms_.add(least_over(part, variable, chosen));
        for (const int other : terms_[made].variables) having[other].add(made);
        for (const int term : part) terms_[term].is_used = true;
      }
      for (const int other : neighbours) requeue(other);
    }
    for (int k = order.size() - 1; k >= 0; --k) choose(having[order[k]], order[k], chosen);
    return chosen;
  }

  Table<int> values_;
  Table<Term> terms_;
};

}  // namespace tgraph::detail
