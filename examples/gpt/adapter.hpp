// LoRA adapters, in the files of Hugging Face's `peft`.
#pragma once

#include <set>
#include <tgraph/io/safetensors.hpp>

#include "config.hpp"

namespace gpt {

inline constexpr const char* adapter_weights = "adapter_model.safetensors";
inline constexpr const char* adapter_config = "adapter_config.json";
/// Of a tensor's name, before that of the model's own file.
inline constexpr const char* adapter_prefix = "base_model.model.transformer.";

/// What an adapter adds to one matrix of [inputs, outputs].
struct LowRank {
  Index rank = 0, outputs = 0;
  double scale = 0;
  std::vector<float> a, b;  // [rank, inputs] and [outputs, rank]

  /// `run` has the matrix's elements from `first` on.
  void add_to(Index first, std::span<float> run) const;
};

class Adapter {
 public:
  /// Refuses what is more than plain LoRA, by name.
  explicit Adapter(const std::filesystem::path& folder);

  /// Nothing if it leaves the tensor `name` alone.
  std::optional<LowRank> take(const std::string& name, const std::vector<Index>& shape);

  /// Fails if it has a tensor that nothing took.
  void finish() const;

 private:
  std::filesystem::path path_;
  Index rank_ = 0;
  double scale_ = 0;
  tgraph::SafetensorsFile file_;
  std::set<std::string> unused_;
};

/// `source` is the base model's folder, or an adapter's that names one.
void stage_adapter_config(tgraph::detail::StagedFiles& files, const std::filesystem::path& destination,
                          const std::filesystem::path& source, Index rank, double alpha);

}  // namespace gpt
