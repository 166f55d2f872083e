// Finds the waiting calls that can run as one kernel over a matrix of rows and columns, with their values in
// registers. Softmax, layer norm, cross entropy and their gradients are such groups, with no kernel of their
// own to keep equal to their ops.
#pragma once

#include <numeric>
#include <optional>
#include <tgraph/cuda/reduce.hpp>
#include <tgraph/cuda/waiting.hpp>

namespace tgraph::detail::cuda {

/// Where a tensor has its element for each row and column.
struct RowAccess {
  const void* data = nullptr;
  DType type = DType::f32;
  Index step = 0;                                 // from a column to the next; 0 for one value a row
  InlineVector<std::pair<Index, Index>, 3> rows;  // sizes and strides, the innermost first

  friend bool operator==(const RowAccess&, const RowAccess&) = default;
};

struct RowMember {
  enum class Result : std::uint8_t { element, row, over_columns, over_rows };
  static constexpr int operands = WaitingCall::before + 1;

  const WaitingCall* call = nullptr;
  Result result = Result::element;
  RowAccess in[operands], out;
  int from[operands] = {-1, -1, -1, -1};  // the member whose result each operand is, if it is not loaded
  bool is_stored = false;

  [[nodiscard]] bool loads(int k) const { return call->has_operand(k) && from[k] < 0; }
};

struct RowGroup {
  /// The longest row that stays in registers between reductions. A longer one is read again for each.
  static constexpr Index longest_held = 1 << 13;
  static constexpr Index longest_summed = 1 << 18;  // over rows
  static constexpr int most_tensors = 56;           // a kernel's arguments may take 4 KiB

  Index rows = 0, columns = 0;
  std::vector<RowMember> members = {};

  [[nodiscard]] int count(RowMember::Result result) const {
    return static_cast<int>(std::ranges::count(members, result, &RowMember::result));
  }
};

/// Launches waiting calls, in groups where it can. A call that does not fit a group goes before or after it.
class RowGrouping {
 public:
  /// A group needs a call with `least` points.
  RowGrouping(std::span<const WaitingCall> calls, Index least, std::function<void(const RowGroup&)> launch)
      : calls_(calls), least_(least), launch_(std::move(launch)) {}

  void run() const {
    std::vector<int> all(calls_.size());
    std::iota(all.begin(), all.end(), 0);
    run(all);
  }

 private:
  using Result = RowMember::Result;
  enum Stage : std::uint8_t { elsewhere, before, within, after };

  struct Place {
    Stage stage = elsewhere;
    int member = -1;
  };

  [[nodiscard]] const WaitingCall& call(int id) const { return calls_[static_cast<std::size_t>(id)]; }

  void run(std::span<const int> ids) const {
    std::optional<RowGroup> group = matrix_for(ids);
    if (!group) {
      for (const int id : ids) call(id).alone();
      return;
    }
    std::vector<Place> all(calls_.size());
    Place* const places = all.data();
    for (const int id : ids) places[id] = place(id, *group, places);
    for (RowMember& member : group->members) {
      member.is_stored = !member.call->is_spent || std::ranges::any_of(member.call->readers, [&](int reader) {
        return places[reader].stage != within;
      });
    }
    for (std::size_t later = 0; later < ids.size(); ++later) {
      if (std::ranges::none_of(ids.first(later),
                               [&](int earlier) { return clash(*group, places, earlier, ids[later]); }))
        continue;
      run(ids.first(later));
      return run(ids.subspan(later));
    }
    const auto run_stage = [&](Stage stage) {
      std::vector<int> chosen;
      std::ranges::copy_if(ids, std::back_inserter(chosen),
                           [&](int id) { return places[id].stage == stage; });
      run(chosen);
    };
    run_stage(before);
    launch_(*group);
    run_stage(after);
  }

  /// An empty group with the matrix that the largest call suggests. Of equals, one that reduces rows decides,
  /// and else the one with the shortest rows, which the others' divide into.
  [[nodiscard]] std::optional<RowGroup> matrix_for(std::span<const int> ids) const {
    std::optional<RowGroup> best;
    std::tuple<Index, bool, Index> highest;
    for (const int id : ids) {
      const Index points = call(id).points();
      if (call(id).formula == nullptr || points < std::max<Index>(least_, 1)) continue;
      const ReducedAxes axes(call(id).nest);
      const bool reduces_rows = call(id).reduction != Reduction::none && axes.by_rows();
      Index columns = (reduces_rows ? axes.reduced : axes.kept)[0].size;
      if (columns > most_columns) columns = std::gcd(columns, Index{1} << 20);
      const RowGroup group{points / columns, columns};
      const std::tuple rank(points, reduces_rows, -columns);
      if (columns < 4 || group.rows > INT32_MAX || (best && rank <= highest) || !member_for(call(id), group))
        continue;
      best = group;
      highest = rank;
    }
    return best;
  }

  /// Adds the call to the group if it can.
  Place place(int id, RowGroup& group, const Place* places) const {
    std::optional<RowMember> member = member_for(call(id), group);
    bool follows = false;
    for (int k = 0; k < RowMember::operands; ++k) {
      for (const int source : call(id).sources[k]) {
        if (places[source].stage == after) return {after};
        if (places[source].stage != within) continue;
        const RowMember& made = group.members[static_cast<std::size_t>(places[source].member)];
        // The last of the sources wrote over any others, if it wrote just what is read.
        if (!member || source != call(id).sources[k].back() || made.result == Result::over_rows ||
            made.out != member->in[k] || (member->result == Result::over_rows && k == WaitingCall::before))
          return {after};
        member->from[k] = places[source].member;
        follows = true;
      }
    }
    if (!member || !has_room(group, *member)) return {follows ? after : before};
    group.members.push_back(*member);
    return {within, static_cast<int>(group.members.size()) - 1};
  }

  static bool has_room(const RowGroup& group, const RowMember& next) {
    int tensors = RowMember::operands + 1;
    for (const RowMember& member : group.members) {
      tensors += member.call->kind == WaitingCall::Kind::map ? 1 : 2;
      for (int k = 0; k < RowMember::operands; ++k) tensors += member.loads(k) ? 1 : 0;
    }
    const int sums = group.count(Result::over_rows) + (next.result == Result::over_rows ? 1 : 0);
    const bool folds = group.count(Result::over_columns) > 0 || next.result == Result::over_columns;
    return tensors <= RowGroup::most_tensors && sums <= ColumnTotals::most_sums &&
           (sums == 0 || !folds || group.columns <= RowGroup::longest_held);
  }

  /// Whether the later call could write over what the earlier one still reads or writes.
  [[nodiscard]] bool clash(const RowGroup& group, const Place* places, int earlier, int later) const {
    const Place from = places[earlier], to = places[later];
    if (from.stage < to.stage || (from.stage == to.stage && from.stage != within)) return false;
    const auto member = [&](Place at) {
      return at.stage == within ? &group.members[static_cast<std::size_t>(at.member)] : nullptr;
    };
    const RowMember *const first = member(from), *const second = member(to);
    if (second != nullptr && !second->is_stored) return false;
    const auto hits = [&](const Footprint& bytes) {
      return bytes.meets(call(later).written) || (second == nullptr && bytes.meets(call(later).scratch));
    };
    if (first == nullptr ? hits(call(earlier).scratch) || hits(call(earlier).written)
                         : first->is_stored && hits(call(earlier).written))
      return true;
    for (int k = 0; k < RowMember::operands; ++k) {
      if ((first != nullptr && !first->loads(k)) || !hits(call(earlier).read[k])) continue;
      if (first == nullptr || second == nullptr || first->in[k] != second->out) return true;
      // A thread loads an element before it stores it. A row's threads wait for each other only to reduce it.
      const bool is_ordered = second->result == Result::element ||
                              (second->result != Result::over_rows && group.count(Result::over_columns) > 0);
      if (!is_ordered) return true;
    }
    return false;
  }

  static std::optional<RowMember> member_for(const WaitingCall& call, const RowGroup& group) {
    if (call.formula == nullptr) return std::nullopt;
    const ReducedAxes axes(call.nest);
    RowMember member{.call = &call, .in = {}, .out = {}};
    Axes rows = axes.kept;
    cpu::strided::Axis columns{group.columns, {}};
    if (call.reduction != Reduction::none) {
      member.result = axes.by_rows() ? Result::over_columns : Result::over_rows;
      const Axes& inner = axes.by_rows() ? axes.reduced : axes.kept;
      if (!axes.by_rows()) rows = axes.reduced;
      // A row has one block, and a device needs many.
      const bool suits = axes.by_rows()
                             ? group.rows >= 64 || group.columns <= RowGroup::longest_held
                             : call.reduction == Reduction::sum && group.columns <= RowGroup::longest_summed;
      if (!suits || inner.count() != 1 || inner.points() != group.columns) return std::nullopt;
      columns = inner[0];
    } else if (axes.reduced.points() != 1) {
      return std::nullopt;
    } else if (call.points() == group.rows && call.kind <= WaitingCall::Kind::constant) {
      member.result = Result::row;
    } else {
      if (rows.points() == 0 || rows[0].size % group.columns != 0) return std::nullopt;
      columns.stride = rows[0].stride;
    }
    const Index taken = member.result == Result::element ? group.columns : 1;
    if (rows.points() != group.rows * taken) return std::nullopt;
    if (call.kind == WaitingCall::Kind::scatter) {
      const Loop& indexed = call.nest.loops[call.indexed];
      if (indexed.range.size != group.columns || indexed.out != columns.stride.out ||
          columns.stride.in[1] != 0)
        return std::nullopt;
    }
    for (int k = 0; k < RowMember::operands; ++k) {
      const bool is_result = k == WaitingCall::before;
      const auto stride = [&](const Offsets& of) { return is_result ? of.out : of.in[k]; };
      RowAccess& access = member.in[k];
      access = {is_result ? call.nest.out : call.nest.in[k],
                call.nest.stored[is_result ? max_operands : k],
                stride(columns.stride),
                {}};
      for (int i = 0; i < rows.count(); ++i) {
        const Index part = i == 0 ? taken : 1;
        if (!add_axis(access, rows[i].size / part, stride(rows[i].stride) * part)) return std::nullopt;
      }
    }
    member.out = member.in[WaitingCall::before];
    return member;
  }

  /// Merges what it can, so that equal accesses compare equal. False if there are too many axes.
  static bool add_axis(RowAccess& access, Index size, Index stride) {
    auto& rows = access.rows;
    if (size == 1) return true;
    const bool continues = !rows.empty() && stride == rows.back().first * rows.back().second;
    if (!continues && rows.size() == 3) return false;
    continues ? static_cast<void>(rows.back().first *= size) : rows.push_back({size, stride});
    return true;
  }

  static constexpr Index most_columns = 1 << 30;  // a kernel counts them in 32 bits

  std::span<const WaitingCall> calls_;
  Index least_;
  std::function<void(const RowGroup&)> launch_;
};

}  // namespace tgraph::detail::cuda
