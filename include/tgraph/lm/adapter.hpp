// LoRA adapters in the files of Hugging Face's `peft`: merging them into weights, and naming ours.
#pragma once

#include <tgraph/lm/adapter_config.hpp>
#include <tgraph/lm/folder.hpp>

namespace tgraph::detail {

/// Of a tensor's name, before that of its module.
inline constexpr std::string_view peft_wrappers = "base_model.model.";

inline std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

inline std::vector<f32> transposed(const std::vector<f32>& matrix, Index rows) {
  const auto count = static_cast<std::size_t>(rows), columns = matrix.size() / count;
  std::vector<f32> turned(matrix.size());
  for (std::size_t i = 0; i < matrix.size(); ++i) turned[i % columns * count + i / columns] = matrix[i];
  return turned;
}

/// What an adapter does to one tensor, as it is stored. A bias is one row.
struct LowRank {
  LowRank() = default;
  /// From peft's factors, [rank, inputs] and [outputs, rank].
  LowRank(Index of_rank, double by, StoredTensor::Rows rows, std::vector<f32> a, std::vector<f32> b)
      : rank(of_rank), scale(by) {
    if (rows == StoredTensor::Rows::outputs) {
      left = std::move(b), right = std::move(a);
    } else {
      left = transposed(a, rank), right = transposed(b, std::ssize(b) / rank);
    }
    columns = std::ssize(right) / rank;
  }

  /// Back to those.
  [[nodiscard]] std::pair<std::vector<f32>, std::vector<f32>> factors(StoredTensor::Rows rows) && {
    if (rows == StoredTensor::Rows::outputs) return {std::move(right), std::move(left)};
    return {transposed(left, std::ssize(left) / rank), transposed(right, rank)};
  }

  Index rank = 0, columns = 0;
  double scale = 0;
  std::vector<f32> left, right;  // [rows, rank] and [rank, columns]
  std::vector<f32> base;  // if the adapter has it, this replaces the tensor before the product is added

  /// `run` has the tensor's elements from `first` on.
  void add_to(Index first, std::span<f32> run) const {
    if (!base.empty()) std::copy_n(base.begin() + first, run.size(), run.begin());
    std::vector<double> sums;
    for (f32* weight = run.data(); rank > 0 && weight != run.data() + run.size(); first += std::ssize(sums)) {
      const auto [row, column] = std::div(first, columns);
      sums.assign(static_cast<std::size_t>(std::min(columns - column, run.data() + run.size() - weight)), 0);
      for (Index r = 0; r < rank; ++r) {
        const double factor = left[static_cast<std::size_t>(row * rank + r)];
        const f32* term = right.data() + r * columns + column;
        for (double& sum : sums) sum += factor * double{*term++};
      }
      for (const double sum : sums) {
        const double merged = double{*weight} + scale * sum;
        if (!(std::abs(merged) <= double{std::numeric_limits<f32>::max()}))
          fail("the adapter overflows the weights: see its lora_alpha.");
        *weight++ = static_cast<f32>(merged);
      }
    }
  }
};

class Adapter {
 public:
  Adapter(const std::filesystem::path& folder, const lm::Config& config)
      : settings_(folder / lm::files::adapter_config),
        path_(weights_in(folder)),
        file_(path_),
        tied_(config.has(lm::settings::untied) ? "" : lm::tensors_of(config).tied[0].second),
        omitted_(lm::tensors_of(config).prefix) {
    const std::string prefix = omitted_;
    const std::string table = module_of(tied_).substr(tied_.empty() ? 0 : prefix.size());
    for (const std::string& name : file_.names()) {
      if (name.starts_with(stored(prefix)) || name.starts_with(stored("lm_head."))) omitted_.clear();
      // With `bias`, peft stores the biases of a saved module again, from the wrapper's two copies.
      if (name.find(".modules_to_save.") == std::string::npos &&
          name.find(".original_module.") == std::string::npos)
        unused_.insert(name);
      if (!tied_.empty() && (name.starts_with(stored("lm_head.lora_")) ||
                             name.find("." + table + ".lora_") != std::string::npos))
        settings_.refuse("target_modules puts an adapter on ", table, " or lm_head (", name,
                         "), but here they are one matrix");
    }
    if (unused_.empty()) fail(path_.string(), ": it has no tensors.");
  }

  /// The matrices that it adapts in any layer, with the rank and scale of one.
  [[nodiscard]] Lora lora(const TensorMap& map) const {
    Lora found;
    for (const StoredTensor& matrix : map.tensors) {
      std::string module =
          module_of(matrix.name).substr(matrix.name.starts_with(omitted_) ? omitted_.size() : 0);
      if (const std::size_t at = module.find("{}"); at != std::string::npos) module.replace(at, 2, "*");
      const auto name = std::ranges::find_if(unused_, [&](std::string_view tensor) {
        return is_named({&tensor, 1}, stored(module) + ".lora_A.weight", true);
      });
      if (name == unused_.end() || !matrix.name.ends_with(".weight")) continue;
      module = module_of(module_of(name->substr(peft_wrappers.size())));
      found.rank = settings_.rank(module);
      found.alpha = settings_.scale(module) * static_cast<double>(found.rank);
      found.targets.push_back(map.parameter_of(matrix));
    }
    if (found.rank == 0) fail(path_.string(), ": it has no adapter for a linear layer of the model.");
    return found;
  }

  /// Nothing if it leaves the tensor alone.
  std::optional<LowRank> take(const std::string& name, const std::vector<Index>& shape,
                              StoredTensor::Rows rows) {
    using enum StoredTensor::Rows;
    const std::string module = module_of(name).substr(name.starts_with(omitted_) ? omitted_.size() : 0),
                      stem = stored(module);
    const bool is_matrix = shape.size() == 2, is_bias = name.ends_with(".bias");
    const std::string a = stem + (rows == entries ? ".lora_embedding_A" : ".lora_A.weight"),
                      b = stem + (rows == entries ? ".lora_embedding_B" : ".lora_B.weight");
    // peft would skip a tensor that its settings leave out, and make up one that they ask for.
    const char* const left_out =
        settings_.leaves_out(module, is_bias ? file_.contains(a) : is_matrix && rows != entries);
    if (left_out != nullptr && file_.contains(a))
      settings_.refuse(left_out, " leaves out ", module, ", but ", lm::files::adapter_weights,
                       " has an adapter for it");
    if (left_out == nullptr && !file_.contains(a))
      settings_.refuse("target_modules takes in ", module, ", but ", lm::files::adapter_weights,
                       " has no adapter for it");

    LowRank term;
    std::vector<f32> base;
    const std::string whole =
        stem + (left_out == nullptr ? ".base_layer" : "") + name.substr(name.rfind('.'));
    if (name == tied_) {
      base = read_tied(module, shape);
    } else if (file_.contains(whole)) {
      base = read(whole, shape);
    } else if (settings_.saves(module)) {
      settings_.refuse("modules_to_save takes in ", module, ", but ", lm::files::adapter_weights, " lacks ",
                       whole);
    }
    if (left_out == nullptr && (is_matrix || settings_.has("lora_bias"))) {
      const Index rank = settings_.rank(module);
      const double scale = settings_.scale(module);
      if (is_matrix) {
        const auto [in, out] =
            rows == outputs ? std::pair(shape[1], shape[0]) : std::pair(shape[0], shape[1]);
        std::vector<f32> first = read(a, {rank, in});
        term = {rank, scale, rows, std::move(first), read(b, {out, rank})};
      } else {
        term = {1, scale, outputs, read(stem + ".lora_B.bias", shape), {1}};
      }
    }
    term.base = std::move(base);
    if (term.rank == 0 && term.base.empty()) return std::nullopt;
    return term;
  }

  /// Fails if it has a tensor that nothing took.
  void finish() const {
    if (!unused_.empty()) fail(path_.string(), ": the model has no place for ", *unused_.begin(), ".");
  }

 private:
  static std::string stored(const std::string& name) { return std::string(peft_wrappers) + name; }

  static std::filesystem::path weights_in(const std::filesystem::path& folder) {
    if (!exists(folder / lm::files::adapter_weights) && exists(folder / "adapter_model.bin"))
      fail((folder / "adapter_model.bin").string(), " is a pickle, and only ", lm::files::adapter_weights,
           " is read. Load it in peft and call save_pretrained.");
    return folder / lm::files::adapter_weights;
  }

  std::vector<f32> read(const std::string& tensor, const std::vector<Index>& shape) {
    if (file_.shape(tensor) != shape)
      fail(path_.string(), ": ", tensor, " has shape ", shape_text(file_.shape(tensor)),
           ", but the model and the rank imply ", shape_text(shape), ".");
    std::vector<f32> values(static_cast<std::size_t>(element_count(shape).value_or(0)));
    file_.read<f32>(tensor, values);
    if (!all_finite(values)) fail(path_.string(), ": ", tensor, " has values that are not finite.");
    unused_.erase(tensor);
    return values;
  }

  /// An adapter replaces the embedding and the output layer by one matrix, or neither.
  std::vector<f32> read_tied(const std::string& table, const std::vector<Index>& shape) {
    const auto values_of = [&](const std::string& module) {
      const std::string tensor = stored(module + ".weight");
      return file_.contains(tensor) || settings_.saves(module) ? read(tensor, shape) : std::vector<f32>();
    };
    std::vector<f32> values = values_of(table);
    if (omitted_.empty() && values != values_of("lm_head"))
      settings_.refuse("modules_to_save trained ", table.substr(table.rfind('.') + 1),
                       " and lm_head apart, but here they are one matrix");
    return values;
  }

  AdapterConfig settings_;
  std::filesystem::path path_;
  SafetensorsFile file_;
  std::string tied_;     // the embedding's tensor, if that is the output layer's too
  std::string omitted_;  // the model's prefix, if the adapter was saved from a model with no output layer
  std::set<std::string> unused_;
};

/// The adapters of `weights` as peft stores them, and its settings for them.
inline std::pair<std::vector<MappedTensor>, nlohmann::json> as_peft(const ParameterViews& weights,
                                                                    const TensorMap& map) {
  std::vector<MappedTensor> tensors;
  nlohmann::json targets = nlohmann::json::array();
  Index rank = 0;
  bool has_inputs_first = false;
  for (const StoredTensor& matrix : map.tensors) {
    const std::string layer = module_of(map.parameter_of(matrix)), module = module_of(matrix.name);
    if (!matrix.name.ends_with(".weight") || !weights.contains(layer + ".lora_A")) continue;
    const bool is_first = matrix.rows != StoredTensor::Rows::outputs;
    const int in = matrix.dims.empty() ? 1 : matrix.dims[is_first ? 0 : 1],
              out = matrix.dims.empty() ? 1 : matrix.dims[is_first ? 1 : 0];
    for (const auto& [factor, dims] :
         {std::pair(".lora_A", std::vector{1, in}), std::pair(".lora_B", std::vector{out, 1})}) {
      const StoredTensor stored{std::string(peft_wrappers) + module + factor + ".weight", dims};
      add_mapped(stored, stored.name, weights.at(layer + factor), tensors);
    }
    rank = tensors.back().shape[1];
    has_inputs_first = has_inputs_first || is_first;
    const std::size_t stack = module.rfind("{}.");
    targets.push_back(stack == std::string::npos ? module : module.substr(stack + 3));
  }
  nlohmann::json settings = {{"peft_type", "LORA"},
                             {"task_type", "CAUSAL_LM"},
                             {"r", rank},
                             {"lora_alpha", weights.makeup().lora_scale * static_cast<double>(rank)},
                             {"lora_dropout", 0.0},
                             {"bias", "none"},
                             {"target_modules", targets},
                             {"fan_in_fan_out", has_inputs_first},
                             {"inference_mode", true}};
  return {std::move(tensors), std::move(settings)};
}

/// The model's tensors, to each of which its adapter is added as it is saved.
inline std::vector<MappedTensor> with_adapters_merged(const ParameterViews& weights, const TensorMap& map,
                                                      Communicator* ranks) {
  std::map<std::string, MappedTensor> factors;
  for (const MappedTensor& factor : as_peft(weights, map).first) factors.emplace(factor.name, factor);
  std::vector<MappedTensor> tensors = mapped_tensors(weights, map);
  for (MappedTensor& tensor : tensors) {
    const std::string stem = std::string(peft_wrappers) + module_of(tensor.name);
    if (tensor.shape.size() != 2 || !factors.contains(stem + ".lora_A.weight")) continue;
    tensor.amend = [a = factors.at(stem + ".lora_A.weight"), b = factors.at(stem + ".lora_B.weight"),
                    rows = tensor.rows, scale = weights.makeup().lora_scale, ranks, term = LowRank(),
                    count = tensor.view.count()](Index first, std::span<f32> values) mutable {
      if (first == 0) {
        std::vector<f32> left = a.whole(ranks);
        term = LowRank(a.shape[0], scale, rows, std::move(left), b.whole(ranks));
      }
      term.add_to(first, values);
      if (first + std::ssize(values) == count) term = {};
    };
  }
  return tensors;
}

}  // namespace tgraph::detail
