// Tokenizes a file of any size, a window at a time, to the ids that its whole text would get.
#pragma once

#include <functional>
#include <tgraph/io/read_file.hpp>
#include <tgraph/text/tokenizer.hpp>

namespace tgraph {
namespace detail::tokenizing {

/// The ids near a window's ends may differ from the whole text's. So windows overlap, and the overlap is
/// tokenized by itself. Where its ids agree with the end of one window's and with the start of the next
/// one's, the two are joined. That takes no knowledge of the tokenizer.
class Windows {
 public:
  using Listener = std::function<void(std::span<const i64>)>;

  Windows(const Tokenizer& tokenizer, const Listener& listener, std::size_t size = 1U << 18U)
      : tokenizer_(tokenizer), listener_(listener), size_(size) {}

  void add(std::string_view bytes) {
    text_ += bytes;
    if (text_.size() - end_ <= std::max(size_, end_ / 2)) return;
    // Part of an added token may have letters that the vocabulary lacks, so an earlier end may do.
    std::size_t end = text_.size();
    for (int tries = 1;; ++tries) {
      end = start_of_character(end - 1);
      try {
        return advance(end);
      } catch (const Refusal&) {
        if (tries == most_ends) throw;
      }
    }
  }

  void finish() {
    advance(text_.size());
    listener_(std::span(ids_).subspan(told_));
  }

 private:
  struct Refusal : Error {
    using Error::Error;
  };

  static constexpr int most_ends = 32;
  /// In bytes. It is longer than any word that WordPiece splits.
  static constexpr std::size_t least_overlap = 1025;
  /// The ids on which both windows must agree.
  static constexpr std::size_t margin = 8;

  [[nodiscard]] std::size_t start_of_character(std::size_t at) const {
    for (int back = 0; back < 3 && at > 0 && (text_[at] & 0xC0) == 0x80; ++back) --at;
    return at;
  }

  [[nodiscard]] std::vector<i64> encode(std::size_t first, std::size_t end) const {
    const std::string_view part = std::string_view(text_).substr(first, end - first);
    try {
      return tokenizer_.encode(part);
    } catch (const Error& error) {
      if (valid_bytes(part) == part.size()) throw Refusal(error.what());
      refuse_invalid(dropped_ + first + valid_bytes(part));
    }
  }

  /// Makes the window end at `end`. If no overlap will do, as inside one vast word, it keeps its start.
  void advance(std::size_t end) {
    for (std::size_t overlap = least_overlap; overlap < end_; overlap += overlap + 1) {
      try {
        if (join(start_of_character(end_ - overlap), end)) return;
      } catch (const Refusal&) {
        continue;
      }
    }
    ids_ = encode(0, end);
    end_ = end;
  }

  bool join(std::size_t start, std::size_t end) {
    const std::vector<i64> shared = encode(start, end_);
    const auto untold = ids_.rend() - static_cast<std::ptrdiff_t>(told_);
    const auto tail = static_cast<std::size_t>(
        std::mismatch(shared.rbegin(), shared.rend(), ids_.rbegin(), untold).first - shared.rbegin());
    if (tail < 2 * margin) return false;
    std::vector<i64> next = encode(start, end);
    const auto head = static_cast<std::size_t>(std::ranges::mismatch(shared, next).in1 - shared.begin());
    if (head + tail < shared.size() + 2 * margin) return false;
    const std::size_t joint = (shared.size() - tail + head) / 2;
    listener_(std::span(ids_).first(ids_.size() - (shared.size() - joint)).subspan(told_));
    ids_ = std::move(next);
    told_ = joint;
    text_.erase(0, start);
    dropped_ += start;
    end_ = end - start;
    return true;
  }

  const Tokenizer& tokenizer_;
  const Listener& listener_;
  std::size_t size_;
  std::string text_;         // the window, and what has come after it
  std::size_t end_ = 0;      // of the window
  std::size_t dropped_ = 0;  // the bytes before it
  std::vector<i64> ids_;     // of the window
  std::size_t told_ = 0;     // those of them that belong to the windows before
};

}  // namespace detail::tokenizing

/// Gives `listener` the ids of `tokenizer.encode(read_file(path))`, in order and some at a time. It holds
/// about 256 KiB of the text.
inline void encode_file(const Tokenizer& tokenizer, const std::filesystem::path& path,
                        const std::function<void(std::span<const i64>)>& listener) {
  detail::tokenizing::Windows windows(tokenizer, listener);
  detail::for_each_block(path, SIZE_MAX, [&](std::string_view bytes) { windows.add(bytes); });
  windows.finish();
}

}  // namespace tgraph
