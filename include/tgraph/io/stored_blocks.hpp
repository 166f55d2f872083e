// A quantized parameter in a safetensors file: a U8 tensor that has its `Blocks` just as one rank holds them,
// and an entry of the metadata that describes them.
#pragma once

#include <tgraph/io/safetensors.hpp>
#include <tgraph/tensor/piece.hpp>

namespace tgraph::detail {

class StoredBlocks {
 public:
  /// Of the parameter that has this piece.
  StoredBlocks(std::string name, const Slot& piece) : name_(std::move(name)) {
    lay_out(piece.global, piece.layers, piece.quantized);
  }

  static bool is_in(const SafetensorsFile& file, const std::string& name) {
    return file.metadata().contains(key_for(name));
  }

  /// Refuses a description that does not fit the tensor.
  StoredBlocks(std::string name, const SafetensorsFile& file) : name_(std::move(name)) {
    const auto refuse = [&](const auto&... cause) {
      SafetensorsAccess::file(file).refuse("the blocks of '", name_, "' ", cause...);
    };
    const std::string& words = file.metadata().at(key_for(name_));
    const nlohmann::json stated = nlohmann::json::parse(words.size() <= 1024 ? words : "", nullptr, false);
    if (stated.is_object() && stated.contains("version") && stated["version"] != version)
      refuse("have version ", stated["version"].dump(), ", and this release reads ", version);
    try {
      const auto shape = stated.at("shape").get<std::vector<Index>>();
      const auto [first, end] = stated.at("depth").get<std::array<Index, 2>>();
      const Index layers = stated.at("layers"), count = element_count(shape).value_or(0);
      if (count > 0 && count <= max_elements && std::ssize(shape) <= max_rank && 0 <= layers &&
          layers <= first && first < end && end <= std::ssize(shape)) {
        Extents sizes;
        for (const Index size : shape) sizes.push_back(size);
        lay_out(sizes, static_cast<int>(layers),
                {stated.at("format") == "int8" ? DType::int8 : DType::int4, static_cast<std::int8_t>(first),
                 static_cast<std::int8_t>(end)});
      }
    } catch (const nlohmann::json::exception&) {
      slot_ = {};
    }
    if (slot_.sizes.empty() || description() != stated) refuse("have a damaged description");
    if (file.dtype(name_) != "U8" || file.shape(name_) != bytes_shape())
      refuse("must be U8 of the shape ", shape_text(bytes_shape()));
  }

  [[nodiscard]] const Slot& slot() const { return slot_; }
  [[nodiscard]] std::vector<Index> sizes() const { return {slot_.sizes.begin(), slot_.sizes.end()}; }
  [[nodiscard]] HeaderEntry entry() const { return {name_, slot_.dtype, bytes_shape()}; }
  void describe(Metadata& metadata) const { metadata[key_for(name_)] = description().dump(); }

  /// `blocks` are laid out as `slot()`. `mapping` has all of the file, or is null.
  void fill(BlockStore& blocks, const SafetensorsFile& file, const std::shared_ptr<void>& mapping) const {
    const Index start = SafetensorsAccess::start_of(file, name_), bytes = slot_.block_bytes();
    if (mapping && start % alignment == 0)
      return blocks.replace({{mapping, static_cast<std::byte*>(mapping.get()) + start}, bytes});
    SafetensorsAccess::file_with(file, name_).read(start, {blocks.data, static_cast<std::size_t>(bytes)});
  }

  /// Into a rank's piece of a parameter that has these sizes, however it is stored.
  void load(const HeldPiece& piece, const SafetensorsFile& file,
            const std::shared_ptr<void>& mapping = {}) const {
    if (BlockStore* own = piece.blocks(); own != nullptr && piece.is_whole() &&
                                          own->slot.quantized == slot_.quantized &&
                                          own->slot.layers == slot_.layers) {
      piece.has_changed();
      return fill(*own, file, mapping);
    }
    BlockStore whole(slot_, "a parameter of the file");
    fill(whole, file, mapping);
    Stamp unused;
    const HeldPiece from(whole, unused);
    piece.load([&](Index first, std::byte* values, Index count) {
      from.copy_to(values, first, first + count, nullptr);
    });
  }

  /// `blocks` are laid out as `slot()`.
  void add_to(SafetensorsWriter& writer, Metadata& metadata, std::shared_ptr<const BlockStore> blocks) const {
    describe(metadata);
    SafetensorsAccess::add(writer, entry(), [blocks = std::move(blocks)](File& file) {
      file.write(std::span(blocks->data, static_cast<std::size_t>(blocks->memory.size())));
    });
  }

 private:
  static constexpr int version = 1;

  static std::string key_for(const std::string& name) { return "blocks/" + name; }

  void lay_out(const Extents& sizes, int layers, Quantization how) {
    slot_.global = slot_.sizes = slot_.strides = slot_.offsets = sizes;
    std::ranges::fill(slot_.offsets, 0);
    slot_.layers = layers;
    slot_.quantize(how);
  }

  [[nodiscard]] nlohmann::json description() const {
    return {{"version", version},
            {"format", name_of(slot_.dtype)},
            {"shape", sizes()},
            {"layers", slot_.layers},
            {"depth", {slot_.quantized.first, slot_.quantized.end}}};
  }
  [[nodiscard]] std::vector<Index> bytes_shape() const {
    return {slot_.lines / Blocks::lines, Blocks(slot_.dtype, slot_.depth).panel_bytes()};
  }

  std::string name_;
  Slot slot_;
};

}  // namespace tgraph::detail
