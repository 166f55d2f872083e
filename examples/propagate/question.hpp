// One line of the propagate example's input, read and checked.
#pragma once

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <vector>

namespace propagate {

using Json = nlohmann::json;
using tgraph::Index;
using Integers = std::vector<Index>;

[[noreturn]] void fail(const auto&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw tgraph::Error(message.str());
}

inline Index integer(const Json& value, std::string_view what) {
  constexpr double limit = 0x1p53;
  if (!value.is_number_integer() || std::abs(value.get<double>()) > limit)
    fail(what, " takes integers, up to 2^53.");
  return value.get<Index>();
}

inline const Json::array_t& list(const Json& value, std::string_view what) {
  if (!value.is_array()) fail(what, " must be a list.");
  return value.get_ref<const Json::array_t&>();
}

inline Integers integers(const Json& values, std::string_view what) {
  Integers all;
  for (const Json& value : list(values, what)) all.push_back(integer(value, what));
  return all;
}

/// The product of `sizes`, which must be positive.
inline Index count_of(const Integers& sizes) {
  Index count = 1;
  for (const Index size : sizes) {
    if (size < 1) fail("a size is ", size, "; it must be at least 1.");
    if (size > (Index{1} << 53) / count) fail("a shape has more than 2^53 elements.");
    count *= size;
  }
  return count;
}

/// Counts a negative axis from the end.
inline std::size_t position_of(Index axis, Index rank) {
  if (axis < -rank || axis >= rank) fail("the axis ", axis, " is out of range for ", rank, " dimensions.");
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

class Question {
 public:
  explicit Question(const std::string& text) : line_(Json::parse(text)) {
    mesh = integers(line_.at("mesh"), "mesh");
    if (mesh.empty()) fail("a mesh needs an axis.");
    count_of(mesh);
    for (const Json& shape : list(line_.at("shapes"), "shapes"))
      count_of(shapes.emplace_back(integers(shape, "a shape")));
    for (const Json& mapping : list(line_.at("in"), "in"))
      mappings.push_back(integers(mapping, "a dims mapping"));
    if (!std::ranges::equal(shapes, mappings, {}, std::ranges::size, std::ranges::size))
      fail("'in' needs one entry for each dimension of 'shapes'.");
    if (line_["attrs"].is_null()) line_["attrs"] = Json::object();
    if (!attrs().is_object()) fail("attrs must be an object.");
  }

  [[nodiscard]] std::string op() const { return line_.at("op").get<std::string>(); }
  [[nodiscard]] const Json& attrs() const { return line_.at("attrs"); }

  [[nodiscard]] bool has(const char* name) const {
    return attrs().contains(name) && !attrs().at(name).is_null();
  }
  [[nodiscard]] bool flag(const char* name, bool otherwise = false) const {
    return has(name) ? attrs().at(name).get<bool>() : otherwise;
  }
  [[nodiscard]] Index number(const char* name, Index otherwise) const {
    return has(name) ? integer(attrs().at(name), name) : otherwise;
  }
  /// One number stands for a list of one, and an absent attribute for an empty list.
  [[nodiscard]] Integers numbers(const char* name) const {
    if (!has(name)) return {};
    return attrs().at(name).is_array() ? integers(attrs().at(name), name) : Integers{number(name, 0)};
  }

  Integers mesh;
  std::vector<Integers> shapes;
  std::vector<Integers> mappings;

 private:
  Json line_;
};

}  // namespace propagate
