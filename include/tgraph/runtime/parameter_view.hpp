// One parameter's elements, or a rank's piece of them, addressed as the whole.
#pragma once

#include <numbers>
#include <span>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/core/random.hpp>
#include <tgraph/optim/layout.hpp>

namespace tgraph {
namespace detail {

/// A standard normal value, by the Box-Muller transform.
inline double random_normal(std::uint64_t key, std::uint64_t counter) {
  const double radius = std::sqrt(-2 * std::log(1 - double{random_unit(key, 2 * counter)}));
  return radius * std::cos(2 * std::numbers::pi * double{random_unit(key, 2 * counter + 1)});
}

}  // namespace detail

template <class Parameters>
class Weights;

/// Valid while its Weights or a program bound to them lives. `T` is const for a view that only reads. Its
/// order is row-major, with the layers first if it is stacked. Sizes and indices are those of the whole
/// parameter; a rank that holds a piece of it touches only that.
template <class T>
class ParameterView {
  using Plain = std::remove_const_t<T>;

 public:
  [[nodiscard]] std::vector<Index> sizes() const { return {whole_.sizes.begin(), whole_.sizes.end()}; }
  [[nodiscard]] Index count() const { return whole_.count(); }

  /// Those of this rank's piece.
  [[nodiscard]] std::vector<Index> local_sizes() const { return {piece_.sizes.begin(), piece_.sizes.end()}; }

  /// The part at `index` of its first dimension: one layer of a stacked parameter.
  ParameterView operator[](Index index) const {
    if (whole_.sizes.empty() || index < 0 || index >= whole_.sizes[0]) {
      detail::fail("tgraph: the index ", index, " is out of range for the parameter ", name_, ".");
    }
    ParameterView part = *this;
    part.held_ = held_ && index >= offsets_[0] && index < offsets_[0] + piece_.sizes[0];
    part.piece_ = piece_.at(0, part.held_ ? index - offsets_[0] : 0);
    part.offsets_.erase(0);
    part.whole_ = whole_.at(0, 0);
    part.first_ += index * whole_.strides[0];
    return part;
  }

  /// Throws if the rank lacks some of them.
  [[nodiscard]] std::vector<Plain> values() const {
    if (!held_ || piece_.sizes != whole_.sizes)
      detail::fail("tgraph: the parameter ", name_, " is sharded. Use gathered().");
    return among_zeros<Plain>();
  }

  /// All the values, from the ranks that hold them. Collective.
  [[nodiscard]] std::vector<Plain> gathered(Communicator& ranks) const {
    // As integers, zeros add nothing even to a negative zero.
    using Bits = std::conditional_t<sizeof(T) == 8, i64, i32>;
    using Wide = std::conditional_t<std::same_as<Plain, bool>, i32, Plain>;
    if (is_everywhere_) return values();
    std::vector<Wide> values =
        is_first_copy_ ? among_zeros<Wide>() : std::vector<Wide>(static_cast<std::size_t>(count()));
    ranks.all_reduce({1, ranks.size()}, values.data(), count(), dtype_of<Bits>, Reduction::sum);
    if constexpr (std::same_as<Wide, Plain>) {
      return values;
    } else {
      return {values.begin(), values.end()};
    }
  }

  /// Has `read(first, run)` fill each run of adjacent elements that the rank holds.
  void load(const std::invocable<Index, std::span<T>> auto& read) const { for_each_run(read); }

  void assign(std::span<const T> values) const {
    if (std::ssize(values) != count()) {
      detail::fail("tgraph: the parameter ", name_, " has ", count(), " elements, but was given ",
                   values.size(), ".");
    }
    for_each_run(
        [&](Index first, std::span<T> run) { std::copy_n(values.begin() + first, run.size(), run.begin()); });
  }
  void assign(std::initializer_list<T> values) const { assign(std::span<const T>(values)); }

  void fill(T value) const {
    for_each_run([&](Index /*first*/, std::span<T> run) { std::ranges::fill(run, value); });
  }

  /// Normal values with mean 0. They depend on the seed, the parameter's name and the element's index in
  /// the whole parameter.
  void randomize(std::uint64_t seed, double deviation) const
    requires std::floating_point<T>
  {
    const std::uint64_t key = detail::random_bits(seed, detail::key_of(name_));
    for_each_run([&](Index first, std::span<T> run) {
      auto index = static_cast<std::uint64_t>(first_ + first);
      for (T& element : run) element = static_cast<T>(deviation * detail::random_normal(key, index++));
    });
  }

 private:
  template <class Parameters>
  friend class Weights;

  ParameterView(const detail::Slot& slot, const detail::RawView& piece, std::string name)
      : whole_(detail::dense_view(nullptr, slot.dtype, slot.global)),
        piece_(piece),
        offsets_(slot.offsets),
        name_(std::move(name)),
        held_(slot.held),
        is_first_copy_(slot.is_first_copy),
        is_everywhere_(slot.is_everywhere) {}

  template <class Element>
  [[nodiscard]] std::vector<Element> among_zeros() const {
    std::vector<Element> values(static_cast<std::size_t>(count()));
    for_each_run([&](Index first, std::span<T> run) { std::ranges::copy(run, values.begin() + first); });
    return values;
  }

  /// The longest runs that are adjacent both in memory and in the whole.
  void for_each_run(const auto& visit) const {
    if (!held_ || piece_.count() == 0) return;
    int outer = piece_.sizes.size();
    Index length = 1;
    while (outer > 0 && piece_.strides[outer - 1] == length && whole_.strides[outer - 1] == length) {
      length *= piece_.sizes[--outer];
    }
    for (Index run = 0; run < piece_.count() / length; ++run) {
      Index stored = 0;
      Index first = 0;
      Index rest = run;
      for (int p = piece_.sizes.size() - 1; p >= 0; --p) {
        const Index at = p < outer ? std::exchange(rest, rest / piece_.sizes[p]) % piece_.sizes[p] : 0;
        stored += at * piece_.strides[p];
        first += (offsets_[p] + at) * whole_.strides[p];
      }
      visit(first,
            std::span<T>(reinterpret_cast<T*>(piece_.data) + stored, static_cast<std::size_t>(length)));
    }
  }

  detail::RawView whole_;  // has no data
  detail::RawView piece_;
  detail::Extents offsets_;
  std::string name_;
  Index first_ = 0;  // the index of its first element, if it is a part of a parameter
  bool held_, is_first_copy_, is_everywhere_;
};

}  // namespace tgraph
