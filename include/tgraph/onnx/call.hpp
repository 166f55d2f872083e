// One node, as the function for its operator sees it. What that function does not read is refused afterwards,
// so no attribute or input is ever ignored.
#pragma once

#include <tgraph/onnx/file.hpp>
#include <tgraph/onnx/indexing.hpp>

namespace tgraph::detail::onnx {

class NodeView {
 public:
  /// An input that is left out is null.
  NodeView(Scene& of, Index version, const Node& node, std::vector<const Array*> inputs)
      : scene(of), opset(version), node_(node), inputs_(std::move(inputs)), unread_(inputs_) {}

  [[nodiscard]] std::size_t count() const { return inputs_.size(); }
  [[nodiscard]] std::size_t outputs() const { return node_.outputs.size(); }
  [[nodiscard]] bool has(std::size_t i) const { return i < count() && inputs_[i] != nullptr; }
  [[nodiscard]] bool has_attribute(std::string_view name) const { return node_.attributes.contains(name); }

  const Array& operator[](std::size_t i) {
    if (!has(i)) fail("it lacks its input ", i);
    unread_[i] = nullptr;
    return *inputs_[i];
  }
  /// An input with at least, or just, that many axes.
  const Array& of_rank(std::size_t i, std::size_t least, std::size_t most = SIZE_MAX) {
    if ((*this)[i].rank() < least || (*this)[i].rank() > most)
      fail("its input ", i, " has the shape ", sizes_text((*this)[i].sizes));
    return (*this)[i];
  }
  Arrays all() {
    Arrays arrays = {(*this)[0]};
    while (arrays.size() < count()) arrays.push_back((*this)[arrays.size()]);
    return arrays;
  }

  /// Of an input that must be a constant.
  template <class T = Index>
  std::vector<T> values(std::size_t i) {
    return (*this)[i].stored().template values<T>();
  }
  template <class T = Index>
  T value(std::size_t i) {
    return only(values<T>(i), text("input ", i));
  }

  const Attribute& attribute(std::string_view name) {
    static const Attribute absent;
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return absent;
    read_.insert(found->first);
    return found->second;
  }
  Index integer(std::string_view name, std::optional<Index> otherwise = {}) {
    return otherwise && !has_attribute(name) ? *otherwise : only(attribute(name).integers, name);
  }
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise) != 0; }
  double real(std::string_view name, double otherwise) {
    return has_attribute(name) ? only(attribute(name).reals, name) : otherwise;
  }
  /// One of `known`, of which the first is the default.
  std::string word(std::string_view name, std::initializer_list<std::string_view> known) {
    const std::string given(has_attribute(name) ? only(attribute(name).texts, name)
                                                : std::string(*known.begin()));
    if (std::ranges::count(known, given) == 0) fail(name, " '", given, "' is not supported");
    return given;
  }
  /// Of `length` integers from `least` to 2^20.
  Lengths list(std::string_view name, std::size_t length, Index least) {
    Lengths given = has_attribute(name) ? attribute(name).integers : Lengths(length, least);
    if (given.size() != length ||
        std::ranges::any_of(given, [&](Index each) { return each < least || each > most_window; }))
      fail(name, " is ", sizes_text(given), ", but must have ", length, " numbers from ", least, " to ",
           most_window);
    return given;
  }
  /// What is an attribute in older opsets, and an input in newer ones.
  Lengths integers(std::string_view name, std::size_t i) {
    return has(i) ? values(i) : attribute(name).integers;
  }
  /// For attributes that make no difference to the types that we support.
  void pass_over(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) attribute(name);
  }

  /// A negative one counts from the end.
  static std::size_t axis_at(Index axis, std::size_t rank) {
    const auto count = static_cast<Index>(rank);
    if (axis < -count || axis >= count) fail("there is no axis ", axis, " among ", rank);
    return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
  }
  std::size_t axis(std::optional<Index> otherwise = {}) {
    return axis_at(integer("axis", otherwise), (*this)[0].rank());
  }
  /// With none given, all.
  static AxisList axes_at(const Lengths& given, std::size_t rank) {
    AxisList axes = axes_from(0, given.empty() ? rank : 0);
    for (const Index axis : given) axes.push_back(axis_at(axis, rank));
    if (std::set(axes.begin(), axes.end()).size() < axes.size()) fail("it names an axis twice");
    return axes;
  }

  void require_all_read() const {
    for (const auto& [name, unused] : node_.attributes) {
      if (!read_.contains(name)) fail("its attribute ", name, " is not supported");
    }
    for (std::size_t i = 0; i < count(); ++i) {
      if (unread_[i] != nullptr) fail("its input ", i, " is not supported");
    }
  }

  Scene& scene;
  Index opset;

 private:
  template <class T>
  static T only(const std::vector<T>& values, std::string_view name) {
    if (values.size() != 1) fail("it needs one value for ", name, ", and has ", values.size());
    return values[0];
  }

  const Node& node_;
  std::vector<const Array*> inputs_, unread_;
  std::set<std::string_view> read_;
};

struct Operator {
  Arrays (*make)(NodeView&) = nullptr;
  /// A bit for each input whose values give sizes or axes, and for each of which only the shape is read.
  unsigned fixes = 0, measures = 0;
};

class Operators : public std::map<std::string_view, Operator, std::less<>> {
 public:
  /// `Make` returns an Array or several.
  template <class Make>
  void add(std::string_view name, Make /*make*/, std::initializer_list<unsigned> fixed = {},
           std::initializer_list<unsigned> measured = {}) {
    Operator& op = (*this)[name] = {[](NodeView& node) { return Arrays{Make{}(node)}; }};
    for (const unsigned i : fixed) op.fixes |= 1U << i;
    for (const unsigned i : measured) op.measures |= 1U << i;
  }
};

}  // namespace tgraph::detail::onnx
