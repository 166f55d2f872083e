// The source of a group's kernel. Sizes, addresses and strides are arguments, so the same text serves every
// layer and most sizes. A driver compiles it after its own definitions of
//
//   bf16, f16            as in core/half.hpp
//   Block<State, N>      N threads with a State each, and `index`. `each(phase)` calls `phase(state, thread)`
//                        on all; `meet()` is a barrier; `fold<L>(member, combine)` combines a float of the
//                        states in each L neighbouring threads, and gives it to them all
//   KERNEL(N), SHARED, UNROLL
#pragma once

#include <tgraph/cuda/row_group.hpp>

namespace tgraph::detail::cuda {

/// How a block's threads cover a group's matrix. A thread takes `packs` times 4 neighbouring columns.
struct RowTiling {
  int lanes = 1;  // threads for a row
  int packs = 1;
  int slots = 1;       // rows of a block
  Index tiles = 1;     // blocks for a row
  bool loops = false;  // whether one block goes over its row in several steps

  explicit RowTiling(const RowGroup& group) {
    const bool folds = group.count(RowMember::Result::over_columns) > 0;
    Index wanted = ceil_div(group.columns, 4);
    loops = folds && group.columns > RowGroup::longest_held;
    // Memory is kept busy by the loads that are under way at once, and each takes registers.
    int loads = 0;
    for (const RowMember& member : group.members) {
      for (int k = 0; k < RowMember::operands; ++k)
        loads += member.loads(k) && member.in[k].step != 0 ? 1 : 0;
    }
    const Index most = loads > 3 && wanted <= 512 ? 2 : 4;
    if (loops) {
      wanted = 1024 * most;  // few rows at a time, so that they stay in the cache
    } else if (!folds) {
      wanted = ceil_div(wanted, ceil_div(wanted, 256 * most));
    }
    const Index needed = std::max(ceil_div(wanted, most), std::min<Index>(wanted, 8));
    lanes = static_cast<int>(needed > 32 ? round_up(needed, 32)
                                         : static_cast<Index>(std::bit_ceil(static_cast<unsigned>(needed))));
    packs = static_cast<int>(ceil_div(wanted, lanes));
    slots = group.rows == 1 && lanes >= 32 ? 1 : std::max(1, 256 / lanes);
    if (!folds) tiles = ceil_div(group.columns, width());
  }

  [[nodiscard]] int width() const { return 4 * packs * lanes; }
  [[nodiscard]] int threads() const { return lanes * slots; }
};

class RowSource {
 public:
  // The first arguments. The launcher sets those that depend on the grid.
  enum Word : std::uint8_t { rows, columns, tiles, stripes, shares, step_block, fixed_words };

  std::string code;
  std::vector<i64> words;

  /// A stripe is the blocks that take the same rows. The sums over rows are left in `shares`, as
  /// [sum, stripe, column].
  RowSource(const RowGroup& group, const RowTiling& tiling)
      : words(fixed_words), group_(group), tiling_(tiling), members_(group.members.data()) {
    words[rows] = group.rows;
    words[columns] = group.columns;
    words[tiles] = tiling.tiles;
    int folds = 0;
    for (int m = 0; m < count(); ++m) folds = std::max(folds, define(m));
    std::string body;
    for (int pass = 0; pass <= folds; ++pass) body += phase(pass, pass == folds);
    code = text(common, "struct Words { long long at[", words.size(), "]; };\n", functions_,           //
                "constexpr int lanes = ", tiling.lanes, ", packs = ", tiling.packs,                    //
                ", slots = ", tiling.slots, ";\nstruct State {\n", state_, "};\n",                     //
                "KERNEL(", tiling.threads(), ") fused_rows(const Words words) {\n", opening, starts_,  //
                "for (long long top = stripe * slots; top < w[0]; top += w[3] * slots) {\n", body, "}\n",
                endings_, "}\n");
  }

 private:
  using Result = RowMember::Result;
  using Kind = WaitingCall::Kind;

  // Every load is made, from the nearest place that exists, so that no branch keeps them from overlapping.
  static constexpr const char* common = R"(
template <class T> struct alignas(4 * sizeof(T)) Pack { T at[4]; };
template <bool Packed, class T> Pack<T> load(const T* row, long long step, int column, int last) {
  if (Packed) return *(const Pack<T>*)(row + (column < last ? column : last & ~3));
  Pack<T> pack;
  UNROLL for (int j = 0; j < 4; ++j) pack.at[j] = row[(column + j < last ? column + j : last) * step];
  return pack;
}
template <bool Packed, bool Ragged, class T>
void store(T* row, long long step, int column, int last, const Pack<T>& pack) {
  if (Packed && (!Ragged || column + 3 <= last)) {
    *(Pack<T>*)(row + column) = pack;
  } else {
    UNROLL for (int j = 0; j < 4; ++j) if (column + j <= last) row[(column + j) * step] = pack.at[j];
  }
}
inline float number(long long word) { union { int bits; float value; } both{int(word)}; return both.value; }
inline float draw(unsigned long long key, unsigned long long counter) {
  unsigned long long z = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
  return float(int((z ^ z >> 31) >> 40)) * 0x1p-24f;
}
struct Sum { float operator()(float a, float b) const { return a + b; } };
struct Max { float operator()(float a, float b) const { return b > a || b != b ? b : a; } };
struct Min { float operator()(float a, float b) const { return b < a || b != b ? b : a; } };
)";
  static constexpr const char* opening = R"(const long long* const w = words.at;
Block<State, lanes * slots> block;
const int last = int(w[1]) - 1, start = int(block.index % unsigned(w[2])) * 4 * packs * lanes;
const long long stripe = block.index / unsigned(w[2]);
)";
  static constexpr const char* each_row = R"(block.each([&](State& my, int thread) {
const int lane = thread % lanes;
const bool live = top + thread / lanes < w[0];
const unsigned row = unsigned(live ? top + thread / lanes : top);
)";
  static constexpr const char* each_pack =
      "UNROLL for (int k = 0; k < packs; ++k) {\nconst int column = base + 4 * (k * lanes + lane);\n";

  struct Tensor {
    RowAccess access;
    std::string row;   // the address of the row's first element
    std::string step;  // to the next column
    const char* is_packed;
    bool is_loaded = false;
  };

  [[nodiscard]] int count() const { return static_cast<int>(group_.members.size()); }
  static bool varies(const RowMember& member) { return member.result != Result::row; }

  static const char* type_of(DType dtype) {
    constexpr const char* names[] = {"float", "double", "int", "long long", "bool", "bf16", "f16"};
    return names[static_cast<int>(dtype)];
  }

  static const char* combiner(Reduction reduction) {
    return reduction == Reduction::sum ? "Sum{}" : reduction == Reduction::max ? "Max{}" : "Min{}";
  }

  std::string word(i64 value) {
    words.push_back(value);
    return text("w[", words.size() - 1, "]");
  }

  /// Of the row, in elements.
  std::string offset(const RowAccess& access) {
    std::string sum = "0", rest = "row";
    for (int i = 0; i < access.rows.size(); ++i) {
      const auto [size, stride] = access.rows[i];
      const std::string divisor = i + 1 < access.rows.size() ? text("unsigned(", word(size), ")") : "";
      if (stride != 0) sum += text(" + ", rest, divisor.empty() ? "" : " % ", divisor, " * ", word(stride));
      rest += text(" / ", divisor);
    }
    return sum;
  }

  std::size_t tensor(const RowAccess& access) {
    const auto known = std::ranges::find(tensors_, access, &Tensor::access);
    if (known != tensors_.end()) return static_cast<std::size_t>(known - tensors_.begin());
    const auto address = reinterpret_cast<std::intptr_t>(access.data);
    const bool is_packed = access.step == 1 && address % (4 * size_of(access.type)) == 0 &&
                           std::ranges::all_of(access.rows, [](auto axis) { return axis.second % 4 == 0; });
    const std::string first = word(address);
    tensors_.push_back({access, text("(", type_of(access.type), "*)", first, " + (", offset(access), ")"),
                        access.step == 1 ? "1" : word(access.step), is_packed ? "true" : "false"});
    return tensors_.size() - 1;
  }

  /// As it was loaded or made, in the type in which it is stored.
  std::string operand(const RowMember& member, int k) {
    const char* const column = member.in[k].step == 0 ? "" : "[k].at[j]";
    if (member.from[k] >= 0) return text(*column == 0 ? "my.v" : "v", member.from[k]);
    const std::size_t number = tensor(member.in[k]);
    if (!std::exchange(tensors_[number].is_loaded, true)) {
      const char* const type = type_of(member.in[k].type);
      state_ +=
          *column == 0 ? text(type, " t", number, ";\n") : text("Pack<", type, "> t", number, "[packs];\n");
    }
    return text("my.t", number, column);
  }

  /// The formula's value, before any reduction.
  std::string term(int m) {
    const RowMember& member = members_[m];
    const WaitingCall& call = *member.call;
    if (call.kind == Kind::constant) return text("number(", word(std::bit_cast<i32>(call.value)), ")");
    std::string operands;
    if (call.kind == Kind::uniform) {
      const std::string first = word(call.first), step = word(member.in[1].step);
      operands = text(first, " + (column + j) * ", step, " + ", offset(member.in[1]));
      return text("draw(", operand(member, 0), ", ", operands, ")");
    }
    if (call.kind == Kind::scatter) {
      const Range range = call.nest.loops[call.indexed].range;
      const std::string index = operand(member, 1), size = word(range.global), first = word(range.offset);
      static_assert(offsetof(StepBlock, has_fault) == 16 && offsetof(StepBlock, bad_size) == 32);
      state_ += text("int at", m, ";\n");
      checks_ +=
          text("if (", index, " < 0 || ", index, " >= ", size, ") {\nlong long* const step = (long long*)w[",
               int{step_block}, "];\nstep[2] = 1, step[3] = ", index, ", step[4] = ", size, ";\n}\nmy.at", m,
               " = ", index, " < ", first, " || ", index, " - ", first, " > last ? -1 : int(", index, " - ",
               first, ");\n");
      return text("(column + j == my.at", m, " ? float(", operand(member, 0), ") : 0.0f)");
    }
    functions_ +=
        text("inline float op", m, "(float a, float b = 0, float c = 0) { return ", *call.formula, "; }\n");
    for (int k = 0; k < call.inputs; ++k) operands += text(k == 0 ? "" : ", ", operand(member, k));
    return text("op", m, "(", operands, ")");
  }

  /// `value`, added to what was there if the call accumulates, and rounded as a store would.
  std::string finished(int m, std::string value) {
    const RowMember& member = members_[m];
    const char* const type = type_of(member.out.type);
    if (member.out.type == DType::boolean) value = text("bool(", value, ")");
    if (member.call->nest.accumulate)
      value = text("float(", operand(member, WaitingCall::before), ") + ", value);
    return text(type, "(", value, ")");
  }

  /// Returns the member's level: how many reductions over columns must have ended before it is known.
  int define(int m) {
    const RowMember& member = members_[m];
    int level = 0;
    for (const int source : member.from) level = std::max(level, source < 0 ? 0 : levels_.begin()[source]);
    levels_.push_back(level + (member.result == Result::over_columns ? 1 : 0));
    terms_.push_back(term(m));
    if (member.result == Result::over_rows) {
      add_sum(m);
    } else if (member.result == Result::element) {
      terms_.back() = finished(m, terms_.back());
    } else {
      state_ += text(type_of(member.out.type), " v", m, ";\nfloat r", m, ";\n");
      of_rows_.resize(static_cast<std::size_t>(std::max<Index>(std::ssize(of_rows_), levels_.back() + 1)));
      of_rows_.begin()[levels_.back()] +=
          text("my.v", m, " = ", finished(m, varies(member) ? text("my.r", m) : terms_.back()), ";\n");
    }
    return levels_.back();
  }

  void add_sum(int m) {
    state_ += text("float s", m, "[4 * packs];\n");
    starts_ += text("block.each([&](State& my, int) { UNROLL for (float& sum : my.s", m, ") sum = 0; });\n");
    if (sums_ == 0) endings_ += "SHARED float sums[4 * packs][lanes * slots];\n";
    endings_ += text(R"(block.meet();
block.each([&](State& my, int thread) { UNROLL for (int i = 0; i < 4 * packs; ++i) sums[i][thread] = my.s)",
                     m, R"([i]; });
block.meet();
block.each([&](State&, int thread) {
for (int i = thread; i < 4 * packs * lanes && start + i <= last; i += lanes * slots) {
float sum = 0;
for (int slot = 0; slot < slots; ++slot) sum += sums[i / 4 / lanes * 4 + i % 4][slot * lanes + i / 4 % lanes];
((float*)w[)",
                     int{shares}, "])[(", sums_++, " * w[3] + stripe) * w[1] + start + i] = sum;\n}\n});\n");
  }

  /// One pass over the row. Each works its elements out anew from the loads, and the compiler keeps what it
  /// can. The last one stores, so that the others still read what was there.
  std::string phase(int pass, bool is_last) {
    std::string out = each_row, loads, elements, packs, stores, folds;
    const char* const is_ragged = group_.columns % 4 == 0 ? "false" : "true";
    const char* const is_inside = group_.columns % 4 == 0 ? "column <= last" : "column + j <= last";
    for (std::size_t t = 0; t < tensors_.size(); ++t) {
      const Tensor& from = tensors_[t];
      if (!from.is_loaded || (pass > 0 && (from.access.step == 0 || !tiling_.loops))) continue;
      from.access.step == 0 ? out += text("my.t", t, " = *(", from.row, ");\n")
                            : loads += text("my.t", t, "[k] = load<", from.is_packed, ">(", from.row, ", ",
                                            from.step, ", column, last);\n");
    }
    if (pass == 0) out += checks_;
    if (pass < std::ssize(of_rows_)) out += of_rows_.begin()[pass];
    std::string of_row;
    for (int m = 0; m < count(); ++m) {
      const RowMember& member = members_[m];
      const std::string& value = terms_.begin()[m];
      const int level = levels_.begin()[m];
      if (member.result == Result::element && level <= pass) {
        elements += text("const ", type_of(member.out.type), " v", m, " = ", value, ";\n");
      } else if (member.result == Result::over_columns && level == pass + 1) {
        const char* const combine = combiner(member.call->reduction);
        const f32 identity = Fold<f32>{member.call->reduction}.identity();
        out += text("my.r", m, " = number(", std::bit_cast<i32>(identity), ");\n");
        elements += text("if (", is_inside, ") my.r", m, " = ", combine, "(my.r", m, ", ", value, ");\n");
        folds += text("block.fold<lanes>(&State::r", m, ", ", combine, ");\n");
      } else if (member.result == Result::over_rows && is_last) {
        elements += text("if (live) my.s", m, "[4 * k + j] += ", value, ";\n");
      }
      if (!is_last || !member.is_stored || member.result == Result::over_rows) continue;
      const Tensor& to = tensors_[tensor(member.out)];
      if (member.result == Result::element) {
        packs += text("Pack<", type_of(member.out.type), "> p", m, ";\n");
        elements += text("p", m, ".at[j] = v", m, ";\n");
        stores += text("store<", to.is_packed, ", ", is_ragged, ">(", to.row, ", ", to.step,
                       ", column, last, p", m, ");\n");
      } else {
        of_row += text("*(", to.row, ") = my.v", m, ";\n");
      }
    }
    out += tiling_.loops ? "for (int base = 0; base <= last; base += 4 * packs * lanes) {\n"
                         : "{\nconst int base = start;\n";
    return text(out, each_pack, loads, "}\n", each_pack, packs, "UNROLL for (int j = 0; j < 4; ++j) {\n",
                elements, "}\nif (live && column <= last) {\n", stores,
                "}\n}\n}\nif (live && lane == 0 && start == 0) {\n", of_row, "}\n});\n", folds);
  }

  const RowGroup& group_;
  const RowTiling& tiling_;
  const RowMember* members_;
  std::vector<Tensor> tensors_;
  std::vector<int> levels_;           // of each member
  std::vector<std::string> terms_;    // likewise
  std::vector<std::string> of_rows_;  // for each level, the statements that make the values of whole rows
  std::string functions_, state_, starts_, checks_, endings_;
  int sums_ = 0;
};

}  // namespace tgraph::detail::cuda
