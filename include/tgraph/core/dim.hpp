// Named dimensions, and the sizes that a launch gives them.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <vector>

namespace tgraph {
namespace detail {

/// A string that can be a template argument.
template <std::size_t Size>
struct Name {
  char chars[Size] = {};

  constexpr Name(const char (&literal)[Size]) : Name(std::string_view(literal, Size - 1)) {}
  constexpr explicit Name(std::string_view name) {
    for (std::size_t i = 0; i + 1 < Size; ++i) chars[i] = name[i];
  }
  [[nodiscard]] constexpr std::string_view view() const { return {chars, Size - 1}; }
};

template <std::size_t Size, std::size_t SuffixSize>
constexpr Name<Size + SuffixSize> suffixed(std::string_view name, const char (&suffix)[SuffixSize]) {
  char chars[Size + SuffixSize] = {};
  for (std::size_t i = 0; i < Size + SuffixSize; ++i) chars[i] = i < Size ? name[i] : suffix[i - Size];
  return chars;
}

/// FNV-1a. Comparing two of these is much cheaper in constant evaluation than comparing names.
constexpr std::uint64_t key_of(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return hash;
}

/// All that a dimension's type says, as a value.
struct DimSpec {
  std::string_view name;
  std::uint64_t key = 0;
  std::string_view extent_name;  // its own name, unless it is an alias
  std::uint64_t extent_key = 0;
  Index fixed = 0;        // 0 when the size comes at bind
  bool is_local = false;  // its size differs from rank to rank, and may be 0
};

/// A dimension or mesh axis known by its name alone: what a graph can tell of one.
template <Name N>
struct Named {};

}  // namespace detail

/// A dimension: `struct Batch : Dim<"batch"> {};`. With no `Size`, it gets one at bind.
/// Types with equal names are the same dimension.
template <detail::Name N, Index Size = 0>
struct Dim {
  static_assert(Size >= 0, "tgraph::Dim: a size cannot be negative.");
  using Named = detail::Named<N>;
  static constexpr detail::DimSpec spec{N.view(), detail::key_of(N.view()), N.view(),
                                        detail::key_of(N.view()), Size};
};

template <class D>
concept Dimension = std::same_as<decltype(D::spec), const detail::DimSpec>;

/// Another name for the extent of `Of`, so that both can be in one tensor.
template <Dimension Of, detail::Name N>
struct Alias {
  using Named = detail::Named<N>;
  static constexpr detail::DimSpec spec{N.view(), detail::key_of(N.view()), Of::spec.extent_name,
                                        Of::spec.extent_key, Of::spec.fixed};
};

struct Size {
  std::string_view name;  // of static storage
  Index value = 0;
};

template <Dimension D>
constexpr Size size(Index value) {
  return {D::spec.extent_name, value};
}

/// Sizes by dimension: `{size<Batch>(4), size<Seq>(64)}`.
class Sizes {
 public:
  constexpr Sizes() = default;
  constexpr Sizes(std::initializer_list<Size> sizes) {
    for (const Size& size : sizes) add(size);
  }

  constexpr void add(const Size& size) {
    if (size.value < 1) {
      detail::fail("tgraph: the size of ", size.name, " is ", size.value, "; it must be at least 1.");
    }
    const Index known = find(size.name);
    if (known == 0) {
      sizes_.push_back(size);
    } else if (known != size.value) {
      detail::fail("tgraph: ", size.name, " is given two sizes, ", known, " and ", size.value, ".");
    }
  }

  /// The size given for `name`, or 0.
  [[nodiscard]] constexpr Index find(std::string_view name) const {
    for (const Size& size : sizes_) {
      if (size.name == name) return size.value;
    }
    return 0;
  }

  [[nodiscard]] constexpr auto begin() const { return sizes_.begin(); }
  [[nodiscard]] constexpr auto end() const { return sizes_.end(); }

 private:
  std::vector<Size> sizes_;
};

}  // namespace tgraph
