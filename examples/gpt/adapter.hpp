// LoRA adapters, in the files of Hugging Face's `peft`.
#pragma once

#include <memory>
#include <set>
#include <tgraph/io/safetensors.hpp>

#include "config.hpp"

namespace gpt {

inline constexpr const char* adapter_weights = "adapter_model.safetensors";
inline constexpr const char* adapter_config = "adapter_config.json";
/// Of a tensor's name, before that of the model's own file.
inline constexpr const char* adapter_prefix = "base_model.model.transformer.";

/// What an adapter does to one tensor of [inputs, outputs]. A bias has one input.
struct LowRank {
  Index rank = 0, outputs = 0;
  double scale = 0;
  std::vector<float> a, b;  // [rank, inputs] and [outputs, rank]
  std::vector<float> base;  // if the adapter has it, this replaces the tensor before the product is added

  /// `run` has the tensor's elements from `first` on.
  void add_to(Index first, std::span<float> run) const;
};

class Adapter {
 public:
  /// Refuses, by name, a setting under which peft would not compute what the merged weights do.
  explicit Adapter(const std::filesystem::path& folder);

  /// Nothing if it leaves the tensor `name` alone.
  std::optional<LowRank> take(const std::string& name, const std::vector<Index>& shape);

  /// Fails if it has a tensor that nothing took.
  void finish() const;

 private:
  class Settings;

  std::vector<float> read(const std::string& tensor, const std::vector<Index>& shape);
  std::vector<float> read_tied(const std::vector<Index>& shape);

  std::shared_ptr<const Settings> settings_;
  std::filesystem::path path_;
  tgraph::SafetensorsFile file_;
  std::string body_;  // "transformer.", or nothing if it was saved from a GPT2Model
  std::set<std::string> unused_;
};

}  // namespace gpt
