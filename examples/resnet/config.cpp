// Reads timm's config, in which each key is obeyed, has no effect on the logits, or is refused.
#include "config.hpp"
#include <common/error.hpp>

#include <cctype>
#include <common/files.hpp>
#include <tgraph/io/json_file.hpp>

namespace resnet {
namespace {

namespace fs = std::filesystem;
using tgraph::JsonFile;
using Json = JsonFile::Json;

/// timm's first configs have the keys of `pretrained_cfg` at their root.
std::string pretrained_prefix(const JsonFile& file) {
  return file.root().contains("pretrained_cfg") ? "pretrained_cfg/" : "";
}

/// Null if it is missing or off, for which timm takes its default.
const Json* stated(const JsonFile& file, const std::string& key) {
  const Json* value = file.find(key);
  return value == nullptr || JsonFile::is_off(*value) ? nullptr : value;
}

void check_network(const JsonFile& file) {
  const Json* name = file.find("architecture");
  if (name == nullptr || !name->is_string() || !name->get<std::string>().starts_with("resnet18."))
    file.require("architecture", {"resnet18", "gluon_resnet18_v1b", "ssl_resnet18", "swsl_resnet18"});
  file.require("model_type", {"timm_wrapper"});
  file.require("problem_type", {"single_label_classification", nullptr});
  file.require("num_features", {512, nullptr});
  file.require(pretrained_prefix(file) + "label_offset", {0, nullptr});
  for (const char* key : {"global_pool", "model_args/global_pool"})
    file.require(key, {"avg", "fast", nullptr});

  const Json plain = Json::parse(R"({
      "act_layer": "relu", "base_width": 64, "block_reduce_first": 1, "cardinality": 1,
      "channels": [64, 128, 256, 512], "down_kernel_size": 1, "in_chans": 3, "layers": [2, 2, 2, 2],
      "output_stride": 32})");
  // A plain stem has no use for a width, and the rest are for training.
  std::vector<std::string_view> arguments = {"global_pool",     "num_classes",   "stem_width",
                                             "norm_layer",      "drop_rate",     "drop_path_rate",
                                             "drop_block_rate", "zero_init_last"};
  for (auto entry = plain.begin(); entry != plain.end(); ++entry) {
    file.require("model_args/" + entry.key(), {entry.value()});
    arguments.emplace_back(entry.key());
  }
  file.require("model_args/norm_layer", {"batchnorm", "batchnorm2d"});
  file.refuse_other_keys("model_args", arguments);
}

void check_keys(const JsonFile& file) {
  const std::vector<std::string_view> pretrained = {
      "crop_mode", "crop_pct", "input_size", "interpolation", "label_descriptions", "label_names",
      "label_offset", "mean", "num_classes", "std",
      // timm evaluates at a test size only if it is asked to.
      "fixed_input_size", "min_input_size", "pool_size", "test_crop_pct", "test_input_size", "test_pool_size",
      // Descriptions.
      "architecture", "classifier", "description", "file", "first_conv", "hf_hub_filename", "hf_hub_id",
      "license", "notes", "origin_url", "paper_ids", "paper_name", "source", "tag", "url"};
  std::vector<std::string_view> root = {
      "architecture", "global_pool", "label_descriptions", "label_names", "labels", "model_args",
      "num_classes", "num_features", "pretrained_cfg",
      // transformers adds these when it saves a timm model.
      "_name_or_path", "architectures", "do_pooling", "dtype", "id2label", "initializer_range", "label2id",
      "model_type", "problem_type", "torch_dtype", "transformers_version"};
  if (pretrained_prefix(file).empty()) root.insert(root.end(), pretrained.begin(), pretrained.end());
  file.refuse_other_keys("", root);
  file.refuse_other_keys("pretrained_cfg", pretrained);
}

Preprocessing read_preprocessing(const JsonFile& file) {
  const std::string prefix = pretrained_prefix(file);
  const auto number = [&](const Json& value, const char* key, double least, double most) {
    if (!value.is_number() || value < least || value > most)
      file.refuse(prefix, key, " has ", JsonFile::describe(value), ", but must be from ", least, " to ",
                  most);
    return value.get<double>();
  };
  const auto per_color = [&](const char* key, std::array<double, 3>& colors, double least) {
    const Json* list = stated(file, prefix + key);
    if (list == nullptr) return;
    if (!list->is_array() || (list->size() != 1 && list->size() != 3))
      file.refuse(prefix, key, " must be a list of 3 numbers, or of one");
    for (std::size_t color = 0; color < 3; ++color)
      colors[color] = number((*list)[color % list->size()], key, least, 255);
  };

  Preprocessing how;
  if (const Json* size = stated(file, prefix + "input_size")) {
    if (!size->is_array() || size->size() != 3 || (*size)[0] != 3)
      file.refuse(prefix, "input_size must be [3, height, width]");
    how.height = file.integer((*size)[1], "the height in input_size", 1, 8192);
    how.width = file.integer((*size)[2], "the width in input_size", 1, 8192);
  }
  if (const Json* filter = stated(file, prefix + "interpolation")) {
    file.require(prefix + "interpolation", {"bicubic", "bilinear", "lanczos"});
    if (*filter == "bilinear") how.filter = Preprocessing::Filter::bilinear;
    if (*filter == "lanczos") how.filter = Preprocessing::Filter::lanczos;
  }
  if (const Json* mode = stated(file, prefix + "crop_mode")) {
    file.require(prefix + "crop_mode", {"center", "squash", "border"});
    if (*mode == "squash") how.fit = Preprocessing::Fit::squash;
    if (*mode == "border") how.fit = Preprocessing::Fit::border;
  }
  if (const Json* crop = stated(file, prefix + "crop_pct")) how.crop = number(*crop, "crop_pct", 0.1, 2);
  per_color("mean", how.mean, -255);
  per_color("std", how.deviation, 1e-6);
  return how;
}

/// The root's count overrides that of `pretrained_cfg`, which may be of the weights before fine-tuning.
std::optional<Index> read_classes(const JsonFile& file) {
  std::optional<Index> classes;
  for (const char* key : {"num_classes", "pretrained_cfg/num_classes", "model_args/num_classes"}) {
    if (const Json* value = stated(file, key); value != nullptr && !classes)
      classes = file.integer(*value, key, 1, 1 << 24);
  }
  if (classes) file.require("model_args/num_classes", {*classes});
  return classes;
}

/// Nothing if it has no names.
std::vector<std::string> labels_of(const JsonFile& file, Index classes) {
  const auto first_of = [&](std::initializer_list<const char*> keys) -> std::pair<const char*, Json> {
    for (const char* key : keys) {
      if (const Json* value = stated(file, key)) return {key, *value};
    }
    return {};
  };
  const auto [key, names] = first_of({"label_names", "labels", "pretrained_cfg/label_names", "id2label"});
  const Json descriptions = first_of({"label_descriptions", "pretrained_cfg/label_descriptions"}).second;
  if (key == nullptr) return {};
  std::vector<std::string> labels;
  std::size_t found = 0;
  for (Index i = 0; i < classes; ++i) {
    const Json* name = file.find(key + ("/" + std::to_string(i)));
    std::string& label = labels.emplace_back();
    if (name == nullptr) continue;
    ++found;
    if (name->is_null()) continue;
    label = name->is_string() ? name->get<std::string>() : name->dump();
    if (descriptions.contains(label) && descriptions[label].is_string()) label = descriptions[label];
  }
  // Only timm's map from index to name may leave classes out.
  const bool may_be_sparse = names.is_object() && key != std::string_view("id2label");
  if (found != names.size() || (found != labels.size() && !may_be_sparse))
    file.refuse(key, " names ", names.size(), " classes, but the model has classes 0 to ", classes - 1);
  return labels;
}

}  // namespace

Config read_config(const fs::path& path) {
  const JsonFile file(path);
  check_network(file);
  check_keys(file);
  return {read_preprocessing(file), read_classes(file)};
}

std::vector<std::string> labels_in_config(const fs::path& path, Index classes) {
  return labels_of(JsonFile(path), classes);
}

std::vector<std::string> read_labels(const fs::path& path, Index classes) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const bool is_json = std::ranges::equal(path.extension().string(), std::string_view(".json"), {}, lower);
  std::vector<std::string> labels =
      is_json ? labels_in_config(path, classes) : tgraph::read_lines(path, std::size_t{1} << 28U);
  const auto is_blank = [](const std::string& line) {
    return line.find_first_not_of(" \t") == std::string::npos;
  };
  // A blank line is a class with no name only if the count needs it.
  while (std::ssize(labels) > classes && is_blank(labels.back())) labels.pop_back();
  if (std::ssize(labels) != classes) std::erase_if(labels, is_blank);
  if (std::ssize(labels) != classes)
    common::fail(path.string(), " names ", labels.size(), " classes, but the model has ", classes, ".");
  return labels;
}

}  // namespace resnet
