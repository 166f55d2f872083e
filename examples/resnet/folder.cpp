// Reads timm's weights, and folds each batch norm into its convolution.
#include "folder.hpp"
#include <common/error.hpp>

#include <cmath>
#include <numeric>
#include <set>
#include <tgraph/io/safetensors.hpp>

namespace resnet {
namespace {

namespace fs = std::filesystem;
using common::fail;
using common::shape_text;

Stored read_finite(const tgraph::SafetensorsFile& file, const fs::path& path, const std::string& name) {
  Stored tensor{file.shape(name), {}};
  tensor.values.resize(std::accumulate(tensor.shape.begin(), tensor.shape.end(), std::size_t{1},
                                       std::multiplies<std::size_t>()));
  file.read<float>(name, tensor.values);
  if (tensor.values.empty() || !std::all_of(tensor.values.begin(), tensor.values.end(),
                                            [](float value) { return std::isfinite(value); }))
    fail(path.string(), ": ", name, " is empty, or has values that are not finite.");
  return tensor;
}

class WeightReader {
 public:
  explicit WeightReader(const fs::path& path) : path_(path), file_(path) {
    for (const std::string& name : file_.names()) {
      if (!name.ends_with("num_batches_tracked")) unread_.insert(name);
    }
  }

  std::map<std::string, Stored> all() && {
    fold("conv1", "conv1", "bn1");
    for (const std::string layer : {"layer1", "layer2", "layer3", "layer4"}) {
      for (const auto& [ours, theirs] : {std::pair(".first", ".0"), std::pair(".second", ".1")}) {
        fold(layer + ours + ".conv1", layer + theirs + ".conv1", layer + theirs + ".bn1");
        fold(layer + ours + ".conv2", layer + theirs + ".conv2", layer + theirs + ".bn2");
      }
      if (layer != "layer1")
        fold(layer + ".first.downsample", layer + ".0.downsample.0", layer + ".0.downsample.1");
    }
    for (const char* name : {"fc.weight", "fc.bias"}) weights_[name] = read(name);
    if (!unread_.empty()) fail(path_.string(), ": ResNet-18 has no place for ", *unread_.begin(), ".");
    return std::move(weights_);
  }

 private:
  Stored read(const std::string& name) {
    unread_.erase(name);
    return read_finite(file_, path_, name);
  }

  /// From [out, in, rows, columns] to [rows, columns, in, out].
  void fold(const std::string& name, const std::string& convolution, const std::string& norm) {
    const Stored filter = read(convolution + ".weight");
    if (filter.shape.size() != 4)
      fail(path_.string(), ": ", convolution, ".weight has shape ", shape_text(filter.shape), ".");
    const auto per_channel = [&](const char* member) {
      Stored tensor = read(norm + member);
      if (tensor.shape != std::vector{filter.shape[0]})
        fail(path_.string(), ": ", norm, member, " has shape ", shape_text(tensor.shape),
             ", which does not fit ", convolution, ".");
      return std::move(tensor.values);
    };
    const auto gain = per_channel(".weight"), mean = per_channel(".running_mean"),
               variance = per_channel(".running_var");
    std::vector<float> bias = per_channel(".bias"), turned(filter.values.size());
    const std::size_t outputs = bias.size(), inputs = static_cast<std::size_t>(filter.shape[1]),
                      taps = turned.size() / outputs / inputs;
    const float* from = filter.values.data();
    float* const to = turned.data();
    for (std::size_t out = 0; out < outputs; ++out) {
      if (variance[out] < 0) fail(path_.string(), ": ", norm, ".running_var is negative.");
      const double scale = gain[out] / std::sqrt(variance[out] + 1e-5);
      bias[out] = static_cast<float>(bias[out] - mean[out] * scale);
      for (std::size_t i = 0; i < inputs * taps; ++i)
        to[(i % taps * inputs + i / taps) * outputs + out] = static_cast<float>(*from++ * scale);
    }
    weights_[name + ".weight"] = {{filter.shape[2], filter.shape[3], filter.shape[1], filter.shape[0]},
                                  std::move(turned)};
    weights_[name + ".bias"] = {{filter.shape[0]}, std::move(bias)};
  }

  fs::path path_;
  tgraph::SafetensorsFile file_;
  std::set<std::string> unread_;
  std::map<std::string, Stored> weights_;
};

}  // namespace

Folder read_folder(const fs::path& folder) {
  const Config config = read_config(folder / "config.json");
  Folder read{config.preprocessing, 0, WeightReader(folder / "model.safetensors").all()};
  read.classes = std::ssize(read.weights.at("fc.bias").values);
  if (config.classes.value_or(read.classes) != read.classes)
    fail(folder.string(), ": num_classes is ", *config.classes, ", but the weights have ", read.classes, ".");
  return read;
}

Stored read_pixels(const fs::path& path) {
  const tgraph::SafetensorsFile file(path);
  const std::vector<Index> shape = file.shape("pixel_values");
  if (shape.size() != 4 || shape[1] != 3)
    fail(path.string(), ": pixel_values has shape ", shape_text(shape), ", but must be [n, 3, h, w].");
  return read_finite(file, path, "pixel_values");
}

void write_logits(const fs::path& path, const Stored& logits) {
  tgraph::SafetensorsWriter writer;
  writer.add<float>("logits", logits.shape, logits.values);
  writer.save(path);
}

}  // namespace resnet
