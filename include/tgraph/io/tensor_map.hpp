// Weights from and to files that have names and shapes of their own, as Hugging Face's do: each layer apart,
// and heads not factored out.
#pragma once

#include <tgraph/io/safetensors.hpp>
#include <tgraph/tensor/weights.hpp>

namespace tgraph {

/// A file's tensor, or with `{}` in its name one for each layer of a stacked parameter.
struct StoredTensor {
  /// What a matrix's rows are, which an adapter needs to know.
  enum class Rows : std::uint8_t { outputs, inputs, entries };

  std::string name;
  /// How many of the parameter's dimensions make each of the file's. By default, one each.
  std::vector<int> dims = {};
  Rows rows = Rows::outputs;
  /// By default, the name without the map's prefix and without `{}.`.
  std::string parameter = {};
};

struct TensorMap {
  /// Of names. A file may lack it throughout.
  std::string prefix = {};
  /// Those whose parameter the weights lack are passed over.
  std::vector<StoredTensor> tensors = {};
  /// A file may have the first of a pair beside the second or in its place, and they must be equal. That
  /// holds only while the first has no parameter.
  std::vector<std::pair<std::string, std::string>> tied = {};
  /// What else a file may have, with `*` for any letters.
  std::vector<std::string> ignored = {};

  [[nodiscard]] std::string without_prefix(const std::string& name) const {
    return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
  }

  [[nodiscard]] std::string parameter_of(const StoredTensor& tensor) const {
    if (!tensor.parameter.empty()) return tensor.parameter;
    std::string name = without_prefix(tensor.name);
    for (std::size_t at = 0; (at = name.find("{}.")) != std::string::npos;) name.erase(at, 3);
    return name;
  }
};

/// The f32 parameters of any `Weights`, or the masters that a trainer has of them.
class ParameterViews {
 public:
  template <class Parameters>
  ParameterViews(Weights<Parameters>& weights)  // NOLINT(google-explicit-constructor)
      : store_(detail::WeightAccess::store(weights)), at_([store = store_](const std::string& name) {
          return ParameterView<f32>(store->piece(store->find(name)), name, store);
        }) {}

  /// The trainer must outlive this.
  template <class Parameters, class Trainer>
  ParameterViews(Weights<Parameters>& weights, Trainer& trainer)
      : store_(detail::WeightAccess::store(weights)),
        at_([&trainer](const std::string& name) { return trainer.master(name); }) {}

  [[nodiscard]] const std::vector<std::string>& names() const { return store_->names; }
  [[nodiscard]] bool contains(const std::string& name) const { return std::ranges::count(names(), name) > 0; }
  [[nodiscard]] ParameterView<f32> at(const std::string& name) const { return at_(name); }

  /// The names of LoRA's factors.
  [[nodiscard]] const std::vector<std::string>& adapters() const { return store_->makeup.adapters; }
  /// For the library.
  [[nodiscard]] const detail::Makeup& makeup() const { return store_->makeup; }
  [[nodiscard]] const detail::WeightStore& store() const { return *store_; }

 private:
  std::shared_ptr<const detail::WeightStore> store_;
  std::function<ParameterView<f32>(const std::string&)> at_;
};

namespace detail {

/// One tensor of a file, and the part of a parameter that it is.
struct MappedTensor {
  std::string name;
  std::vector<Index> shape;
  StoredTensor::Rows rows;
  ParameterView<f32> view;
  /// Changes the values from an index on, on their way to a file. They come in order. Collective.
  std::function<void(Index first, std::span<f32>)> amend = {};

  /// Collective if there are `ranks`.
  [[nodiscard]] std::vector<f32> whole(Communicator* ranks) const {
    return ranks == nullptr ? view.values() : view.gathered(*ranks);
  }
};

inline void add_mapped(const StoredTensor& tensor, std::string name, const ParameterView<f32>& view,
                       std::vector<MappedTensor>& all) {
  const std::vector<Index> sizes = view.sizes();
  if (const std::size_t at = name.find("{}"); at != std::string::npos && !sizes.empty()) {
    for (Index layer = 0; layer < sizes[0]; ++layer)
      add_mapped(tensor, std::string(name).replace(at, 2, std::to_string(layer)), view[layer], all);
    return;
  }
  std::vector<Index> shape = tensor.dims.empty() ? sizes : std::vector<Index>();
  auto next = sizes.begin();
  for (const int count : tensor.dims) {
    if (count < 0 || count > sizes.end() - next) break;
    shape.push_back(std::accumulate(next, next + count, Index{1}, std::multiplies{}));
    next += count;
  }
  if (!tensor.dims.empty() && (shape.size() != tensor.dims.size() || next != sizes.end()))
    fail("tgraph::TensorMap: the dims of ", tensor.name, " do not add up to the ", sizes.size(),
         " of its parameter.");
  all.push_back({std::move(name), std::move(shape), tensor.rows, view});
}

/// In the map's order, and then the layers'. Each parameter but the adapters must be in the map.
inline std::vector<MappedTensor> mapped_tensors(const ParameterViews& weights, const TensorMap& map) {
  std::set<std::string> missing(weights.names().begin(), weights.names().end());
  for (const std::string& adapter : weights.adapters()) missing.erase(adapter);
  std::vector<MappedTensor> all;
  for (const StoredTensor& tensor : map.tensors) {
    const std::string parameter = map.parameter_of(tensor);
    if (missing.erase(parameter) > 0) add_mapped(tensor, tensor.name, weights.at(parameter), all);
  }
  if (!missing.empty()) fail("tgraph::TensorMap: it has no tensor for the parameter ", *missing.begin(), ".");
  return all;
}

inline bool all_finite(std::span<const f32> values) {
  return std::ranges::count_if(values, [](f32 value) { return std::isfinite(value); }) == std::ssize(values);
}

}  // namespace detail

/// From a safetensors file or the index of its shards, of any floating type. The file must have each tensor
/// of the map, and nothing else. Names and shapes are checked before any weight changes, and values as they
/// are read. A rank reads only its own pieces, straight into the weights.
inline void load_weights(const ParameterViews& weights, const std::filesystem::path& path,
                         const TensorMap& map) {
  using namespace detail;
  const SafetensorsFile file(path);
  const std::vector<std::string> names = file.names();
  const bool has_prefix =
      std::ranges::any_of(names, [&](const std::string& name) { return name.starts_with(map.prefix); });
  const auto in_file = [&](const std::string& name) { return has_prefix ? name : map.without_prefix(name); };
  const std::vector<MappedTensor> tensors = mapped_tensors(weights, map);
  std::set<std::string> unread(names.begin(), names.end());
  std::vector<std::vector<std::string>> sources;  // of each, all of which are equal
  for (const MappedTensor& tensor : tensors) {
    std::vector<std::string>& copies = sources.emplace_back();
    for (const auto& [twin, own] : map.tied) {
      if (own == tensor.name && file.contains(in_file(twin)) &&
          std::ranges::count(tensors, twin, &MappedTensor::name) == 0)
        copies.push_back(in_file(twin));
    }
    if (copies.empty() || file.contains(in_file(tensor.name)))
      copies.insert(copies.begin(), in_file(tensor.name));
    for (const std::string& name : copies) {
      if (file.shape(name) != tensor.shape)
        fail(path.string(), ": ", name, " has shape ", shape_text(file.shape(name)),
             ", but config.json implies ", shape_text(tensor.shape), ".");
      file.read(name, std::span<f32>());  // which checks the type
      unread.erase(name);
    }
  }
  for (const std::string_view name : unread) {
    if (std::ranges::none_of(map.ignored,
                             [&](const std::string& pattern) { return is_named({&name, 1}, pattern, true); }))
      fail(path.string(), ": the model has no place for ", name, ".");
  }
  std::vector<f32> twin;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::span<const std::string> copies = sources[i];
    tensors[i].view.load([&](Index first, std::span<f32> run) {
      constexpr std::size_t block = 1U << 18U;
      for (; !run.empty(); run = run.subspan(std::min(block, run.size())), first += Index{block}) {
        const std::span<f32> part = run.first(std::min(block, run.size()));
        file.read(copies[0], part, first);
        if (!all_finite(part)) fail(path.string(), ": ", copies[0], " has values that are not finite.");
        for (const std::string& copy : copies.subspan(1)) {
          twin.resize(part.size());
          file.read<f32>(copy, twin, first);
          if (!std::ranges::equal(twin, part))
            fail(path.string(), ": ", copy, " differs from ", copies[0], ", but config.json ties them.");
        }
      }
    });
  }
}

}  // namespace tgraph
