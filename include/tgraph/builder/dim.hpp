// Dimensions whose names and sizes are known only at run time.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <tgraph/graph/extents.hpp>

namespace tgraph {
namespace detail {

/// A copy of `name` that lasts as a literal does. Graphs, weights, sizes and plans all hold views of names,
/// and each may outlive the others. Equal names share one copy.
inline std::string_view lasting(std::string_view name) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> names;
  const std::scoped_lock lock(mutex);
  return *names.emplace(name).first;
}

struct DynAccess;

}  // namespace detail

/// As `Dim`. Those with equal names are the same dimension, in any builder.
class DynDim {
 public:
  /// With no `size`, it gets one at bind.
  explicit DynDim(std::string_view name, Index size = 0) {
    if (name.empty()) detail::fail("tgraph::DynDim: a dimension needs a name.");
    if (size < 0 || size > detail::max_elements)
      detail::fail("tgraph::DynDim: the size of ", name, " is ", size, "; it must be from 0 to 2^48.");
    name = detail::lasting(name);
    spec_ = {name, detail::key_of(name), name, detail::key_of(name), size};
  }

  /// As `Alias`: another name for the same extent, so that both can be in one tensor.
  [[nodiscard]] DynDim alias(std::string_view name) const {
    DynDim other(name, spec_.fixed);
    other.spec_.extent_name = spec_.extent_name;
    other.spec_.extent_key = spec_.extent_key;
    return other;
  }

  [[nodiscard]] std::string_view name() const { return spec_.name; }
  /// 0 if it comes at bind.
  [[nodiscard]] Index size() const { return spec_.fixed; }

  friend bool operator==(const DynDim& a, const DynDim& b) { return a.spec_.key == b.spec_.key; }

 private:
  friend struct detail::DynAccess;
  friend Size size(const DynDim& dim, Index value);
  explicit DynDim(const detail::DimSpec& spec) : spec_(spec) {}

  detail::DimSpec spec_;
};

using DynDims = std::vector<DynDim>;

/// For `Options::sizes`.
inline Size size(const DynDim& dim, Index value) { return {dim.spec_.extent_name, value}; }

}  // namespace tgraph
