// One parameter's elements, or a rank's piece of them, addressed as the whole.
#pragma once

#include <numbers>
#include <span>
#include <tgraph/core/random.hpp>
#include <tgraph/tensor/piece.hpp>

namespace tgraph {
namespace detail {

/// A standard normal value, by the Box-Muller transform.
inline double random_normal(std::uint64_t key, std::uint64_t counter) {
  const double radius = std::sqrt(-2 * std::log(1 - double{random_unit(key, 2 * counter)}));
  return radius * std::cos(2 * std::numbers::pi * double{random_unit(key, 2 * counter + 1)});
}

}  // namespace detail

/// It keeps the memory that it shows alive. `T` is const for a view that only reads. Its
/// order is row-major, with the layers first if it is stacked. Sizes and indices are those of the whole
/// parameter; a rank that holds a piece of it touches only that. Weights in fewer bits read and write as f32.
template <class T>
class ParameterView {
  using Plain = std::remove_const_t<T>;

 public:
  /// For the library; get one from `Weights::at`.
  ParameterView(const detail::HeldPiece& piece, std::string_view name, std::shared_ptr<const void> owner = {},
                double scale = 1)
      : piece_(piece), name_(name), owner_(std::move(owner)), scale_(scale) {
    if (piece.dtype() == dtype_of<Plain>) return;
    detail::fail("tgraph: the parameter ", name, " holds ", detail::name_of(piece.dtype()), ", not ",
                 detail::name_of(dtype_of<Plain>), ".");
  }

  [[nodiscard]] std::vector<Index> sizes() const { return piece_.sizes(); }
  [[nodiscard]] Index count() const { return piece_.count(); }
  /// Those of this rank's piece.
  [[nodiscard]] std::vector<Index> local_sizes() const { return piece_.local_sizes(); }

  /// The part at `index` of its first dimension: one layer of a stacked parameter.
  ParameterView operator[](Index index) const {
    const std::vector<Index> shape = sizes();
    if (shape.empty() || index < 0 || index >= shape[0]) {
      detail::fail("tgraph: the index ", index, " is out of range for the parameter ", name_, ".");
    }
    ParameterView part(piece_.at(index), name_, owner_, scale_);
    part.first_ = first_ + index * part.count();
    return part;
  }

  /// Throws if the rank lacks some of them.
  [[nodiscard]] std::vector<Plain> values() const {
    if (!piece_.is_whole()) detail::fail("tgraph: the parameter ", name_, " is sharded. Use gathered().");
    return copied(nullptr);
  }

  /// All the values, from the ranks that hold them. Collective.
  [[nodiscard]] std::vector<Plain> gathered(Communicator& ranks) const { return copied(&ranks); }

  /// For the library: the values from `first` on. With `ranks` it is collective, and without, it fills in
  /// only those that the rank holds.
  void copy_to(Index first, std::span<Plain> out, Communicator* ranks) const {
    piece_.copy_to(reinterpret_cast<std::byte*>(out.data()), first, first + std::ssize(out), ranks);
  }

  /// Has `read(first, run)` fill each run of adjacent elements that the rank holds.
  void load(const std::invocable<Index, std::span<T>> auto& read) const
    requires(!std::is_const_v<T>)
  {
    piece_.load([&](Index first, std::byte* values, Index size) {
      read(first, std::span<T>(reinterpret_cast<T*>(values), static_cast<std::size_t>(size)));
    });
  }

  void assign(std::span<const T> values) const {
    if (std::ssize(values) != count()) {
      detail::fail("tgraph: the parameter ", name_, " has ", count(), " elements, but was given ",
                   values.size(), ".");
    }
    load(
        [&](Index first, std::span<T> run) { std::copy_n(values.begin() + first, run.size(), run.begin()); });
  }
  void assign(std::initializer_list<T> values) const { assign(std::span<const T>(values)); }

  void fill(T value) const {
    load([&](Index /*first*/, std::span<T> run) { std::ranges::fill(run, value); });
  }

  /// Normal values with mean 0. They depend on the seed, the parameter's name and the element's index in
  /// the whole parameter.
  void randomize(std::uint64_t seed, double deviation) const
    requires std::floating_point<T>
  {
    draw(seed, [=](std::uint64_t key, std::uint64_t index) {
      return deviation * detail::random_normal(key, index);
    });
  }

  /// Uniform values from `-bound` to `bound`, likewise.
  void randomize_uniform(std::uint64_t seed, double bound) const
    requires std::floating_point<T>
  {
    draw(seed, [=](std::uint64_t key, std::uint64_t index) {
      return bound * (2 * double{detail::random_unit(key, index)} - 1);
    });
  }

 private:
  void draw(std::uint64_t seed, const auto& value) const {
    const std::uint64_t key = detail::random_bits(seed, detail::key_of(name_));
    load([&](Index first, std::span<T> run) {
      auto index = static_cast<std::uint64_t>(first_ + first);
      for (T& element : run) element = static_cast<T>(value(key, index++));
    });
  }

  [[nodiscard]] std::vector<Plain> copied(Communicator* ranks) const {
    constexpr bool packs = std::same_as<Plain, bool>;  // as std::vector does
    std::vector<std::conditional_t<packs, char, Plain>> values(static_cast<std::size_t>(count()));
    piece_.copy_to(reinterpret_cast<std::byte*>(values.data()), 0, count(), ranks);
    if constexpr (std::floating_point<Plain>) {
      for (std::size_t i = 0; scale_ != 1 && i < values.size(); ++i)
        values[i] = static_cast<Plain>(scale_ * double{values[i]});
    }
    if constexpr (packs) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  detail::HeldPiece piece_;
  std::string name_;
  std::shared_ptr<const void> owner_;
  double scale_;     // of what it reads
  Index first_ = 0;  // the index of its first element, if it is a part of a parameter
};

}  // namespace tgraph
