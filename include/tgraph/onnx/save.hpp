// Writes a model's file again with other values for some initializers. All else stays byte for byte.
#pragma once

#include <functional>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/io/staged_files.hpp>
#include <tgraph/onnx/survey.hpp>
#include <tgraph/tensor/piece.hpp>

namespace tgraph::detail::onnx {

class Rewriting {
 public:
  /// Tensors that had external data go to one file, which has `.data` after the name of `path`.
  Rewriting(const ModelFile& file, const Survey& survey, const std::filesystem::path& path,
            const std::map<std::string, HeldPiece>& changed)
      : path_(path), data_path_(path.string() + ".data") {
    for_each_field(file.bytes, [&](const Field& field) {
      if (field.number != graph_field) return parts_.push_back({.kept = field.whole});
      const std::size_t head = parts_.size();
      parts_.emplace_back();
      auto tensor = file.body.initializers.begin();
      for_each_field(field.content, [&](const Field& inner) {
        if (inner.number != initializer_field) return parts_.push_back({.kept = inner.whole});
        const auto found = changed.find(tensor->name);
        add_tensor(*tensor, inner, found == changed.end() ? nullptr : &found->second);
        if (survey.turns(*tensor)) parts_.back().kernel = tensor->stored.sizes;
        ++tensor;
      });
      Index bytes = 0;
      for (const Part& part : std::span(parts_).subspan(head))
        bytes += part.is_external ? 0 : std::ssize(part.made) + std::ssize(part.kept);
      if (bytes > most_message_bytes)
        fail("cannot write ", path.string(), ": it would have more than 2 GiB.");
      parts_[head].made = field_head(graph_field, Wire::WIRETYPE_LENGTH_DELIMITED, bytes);
    });
  }

  /// Collective if there are `ranks`, of which the first writes.
  void save(Communicator* ranks) const {
    StagedFiles files;
    std::optional<File> own, data;
    Verdict verdict;
    verdict.start(ranks);
    const auto if_writer = [&](const auto& work) {
      if (ranks == nullptr || ranks->rank() == 0) verdict.attempt(work);
    };
    if_writer([&] {
      if (std::ranges::any_of(parts_, &Part::is_external)) data = files.create(data_path_);
      own = files.create(path_);
    });
    for (const Part& part : parts_) {
      const auto write = [&](Bytes bytes) {
        if_writer([&] { (part.is_external ? data : own)->write(bytes); });
      };
      write(std::as_bytes(std::span(part.made)));
      if (part.piece == nullptr) write(part.kept);
      const Index slab = part.kernel.empty() ? Index{1} << 18 : count_of(part.kernel);
      for (Index first = 0; part.piece != nullptr && first < part.piece->count(); first += slab) {
        const Index end = std::min(first + slab, part.piece->count());
        std::vector<std::byte> bytes(static_cast<std::size_t>((end - first) * size_of(part.piece->dtype())));
        part.piece->copy_to(bytes.data(), first, end, ranks);
        if (!part.kernel.empty()) bytes = turned_kernel(bytes, part.piece->dtype(), part.kernel, true);
        if_writer([&] { require_sound(part, first, bytes); });
        write(bytes);
      }
    }
    if_writer([&] {
      if (data) data->finish();
      own->finish();
      files.commit();
    });
    verdict.reach();
  }

 private:
  struct Part {
    std::string made = {};
    Bytes kept = {};  // what follows that, unless `piece` has as many bytes in its place
    const HeldPiece* piece = nullptr;
    bool is_external = false;
    std::string_view name = {};
    Lengths kernel = {};  // its sizes in the file, if it is held turned
  };

  /// A mask may have had infinities from the start.
  static void require_sound(const Part& part, Index first, Bytes bytes) {
    const DType dtype = part.piece->dtype();
    const auto faults = [dtype](Bytes of) {
      return std::ranges::count_if(Stored{dtype, {}, of}.values<double>(),
                                   [](double value) { return !std::isfinite(value); });
    };
    if (const auto now = faults(bytes);
        now > 0 &&
        now > faults(part.kept.subspan(static_cast<std::size_t>(first * size_of(dtype)), bytes.size())))
      fail(part.name,
           " is not finite, so nothing was saved. If training diverged, try a lower learning rate.");
  }

  void add_tensor(const Initializer& tensor, const Field& field, const HeldPiece* piece) {
    if (piece == nullptr && !tensor.is_external) return parts_.push_back({.kept = field.whole});
    std::string head;
    for_each_field(field.content, [&](const Field& inner) {
      const bool has_data = (inner.number >= 4 && inner.number <= 11 && inner.number != 8) ||
                            inner.number == external_data_field || inner.number == data_location_field;
      if (!has_data) head.append(reinterpret_cast<const char*>(inner.whole.data()), inner.whole.size());
    });
    const Index bytes = std::ssize(tensor.stored.bytes);
    if (tensor.is_external) {
      const Index gap = round_up(data_bytes_, Index{4096}) - data_bytes_;  // so that it can be mapped
      for (const auto& [key, value] : {std::pair("location", data_path_.filename().string()),
                                       {"offset", text(data_bytes_ + gap)},
                                       {"length", text(bytes)}})
        head += text_field(external_data_field, text_field(1, key) + text_field(2, value));
      parts_.push_back(
          {text_field(initializer_field, head + field_head(data_location_field, Wire::WIRETYPE_VARINT, 1))});
      parts_.push_back(
          {std::string(static_cast<std::size_t>(gap), 0), tensor.stored.bytes, piece, true, tensor.name});
      data_bytes_ += gap + bytes;
      return;
    }
    head += field_head(raw_data_field, Wire::WIRETYPE_LENGTH_DELIMITED, bytes);
    parts_.push_back(
        {field_head(initializer_field, Wire::WIRETYPE_LENGTH_DELIMITED, std::ssize(head) + bytes) + head,
         tensor.stored.bytes, piece, false, tensor.name});
  }

  std::filesystem::path path_, data_path_;
  std::vector<Part> parts_;
  Index data_bytes_ = 0;
};

}  // namespace tgraph::detail::onnx
