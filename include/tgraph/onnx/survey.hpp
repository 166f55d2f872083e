// What can be said of a model before any size is known: which nodes its outputs need, which values have to be
// constants, and what we cannot run.
#pragma once

#include <tgraph/onnx/layer_ops.hpp>
#include <tgraph/onnx/lookup_ops.hpp>
#include <tgraph/onnx/math_ops.hpp>
#include <tgraph/onnx/recurrent_ops.hpp>
#include <tgraph/onnx/resize_op.hpp>
#include <tgraph/onnx/shape_ops.hpp>
#include <tgraph/onnx/window_ops.hpp>

namespace tgraph::detail::onnx {

/// Null for one that we lack. `If` has no function, since the import takes one branch in its place.
inline const Operator* operator_of(const Node& node) {
  static const Operators known = [] {
    Operators all;
    for (const auto add : {add_arithmetic, add_activations, add_reductions, add_shapes, add_lookups,
                           add_products, add_windows, add_layers, add_resize, add_recurrent})
      add(all);
    all["If"] = {.fixes = 1};
    return all;
  }();
  const auto found = known.find(node.type);
  return found == known.end() || !node.domain.empty() ? nullptr : &found->second;
}

class Survey {
 public:
  using NameSet = std::set<std::string, std::less<>>;

  Survey(const ModelFile& file, const std::vector<std::string>& outputs)
      : needed(outputs.begin(), outputs.end()) {
    study(file.body);
    NameSet made;
    for (const Declared& input : file.body.inputs) made.insert(input.name);
    require_order(file.body, made);
    for (const std::string& output : outputs) {
      if (!made.contains(output)) fail(file.path().string(), " has no value '", output, "'.");
    }
    for (const Declared& input : file.body.inputs) {
      if (!input.fault.empty()) faults_[input.name] = input.fault;
    }
    for (const auto& [name, fault] : faults_)
      unsupported.insert(text("'", name, "'",
                              readers_.contains(name) ? ", which " + readers_[name] + " reads" : "", " (",
                              fault, ")"));
    if (file.opset < ModelFile::least_opset || file.opset > ModelFile::most_opset) {
      const std::string example = file.body.nodes.empty() ? "" : ", as of its " + file.body.nodes[0].type;
      unsupported.insert(text("opset ", file.opset, example, " (only ", ModelFile::least_opset, " to ",
                              ModelFile::most_opset, " are known)"));
    }
  }

  [[nodiscard]] bool needs(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](const std::string& name) { return needed.contains(name); });
  }

  /// Whether its weight is held in the order of `turned_kernel`.
  [[nodiscard]] bool turns(const Initializer& tensor) const {
    return kernels_.contains(tensor.name) && tensor.stored.sizes.size() > 2;
  }

  /// A mask, or a statistic of a batch norm, which an exporter may also have written out as arithmetic.
  [[nodiscard]] bool is_buffer(const std::string& name) const {
    return buffers_.contains(name) || name.ends_with("running_mean") || name.ends_with("running_var");
  }

  NameSet needed, fixed;
  NameSet unsupported;

 private:
  void study(const Body& body) {
    for (std::size_t left = body.nodes.size(); left > 0; --left) {
      const Node* const node = &body.nodes[left - 1];
      if (!needs(*node)) continue;
      const Operator* const op = operator_of(*node);
      if (op == nullptr)
        unsupported.insert(node->domain.empty() ? node->type : node->domain + "." + node->type);
      const bool is_fixed =
          std::ranges::any_of(node->outputs, [&](const std::string& name) { return fixed.contains(name); });
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        const std::string& name = node->inputs[i];
        if (name.empty()) continue;
        const unsigned bit = i < 32 ? 1U << i : 0;
        needed.insert(name);
        readers_[name] = node->type;
        if (i == 1 && node->type == "Conv") kernels_.insert(name);
        if (i >= 3 && node->type == "BatchNormalization") buffers_.insert(name);
        if (op != nullptr && ((op->fixes & bit) != 0 || (is_fixed && (op->measures & bit) == 0)))
          fixed.insert(name);
      }
      for (const auto& [name, attribute] : node->attributes) {
        if (attribute.body == nullptr) continue;
        needed.insert(attribute.body->outputs.begin(), attribute.body->outputs.end());
        if (is_fixed) fixed.insert(attribute.body->outputs.begin(), attribute.body->outputs.end());
        study(*attribute.body);
      }
    }
    for (const Initializer& tensor : body.initializers) {
      if (!tensor.fault.empty() && needed.contains(tensor.name)) faults_[tensor.name] = tensor.fault;
      if (is_mask(tensor)) buffers_.insert(tensor.name);
    }
  }

  /// Attention's mask is a table if its sizes were fixed at export. The large matrices are not looked into.
  [[nodiscard]] bool is_mask(const Initializer& tensor) const {
    constexpr std::string_view possible[] = {"Add", "Attention", "Expand", "Slice", "Unsqueeze", "Where"};
    const auto reader = readers_.find(tensor.name);
    return tensor.fault.empty() && reader != readers_.end() &&
           std::ranges::count(possible, reader->second) > 0 &&
           std::ranges::any_of(tensor.stored.values<double>(), [](double value) { return value <= -1e9; });
  }

  /// A branch's values are checked as it is imported.
  static void require_order(const Body& body, NameSet& made) {
    const auto add = [&](const std::string& name) {
      if (!name.empty() && !made.insert(name).second) fail("the model makes the value '", name, "' twice.");
    };
    for (const Initializer& tensor : body.initializers) add(tensor.name);
    for (const Node& node : body.nodes) {
      for (const std::string& name : node.inputs) {
        if (!name.empty() && !made.contains(name))
          fail("the model's ", node.type, " reads '", name,
               "' before any node makes it, so its graph has a cycle or is out of order.");
      }
      std::ranges::for_each(node.outputs, add);
    }
  }

  std::map<std::string, std::string> readers_, faults_;
  NameSet kernels_, buffers_;
};

}  // namespace tgraph::detail::onnx
