// Has ranks write one file at once. They take its blocks in turn. The rank that has a block collects its
// bytes from those that hold them, takes their checksum and writes them, so no two ranks write side by side
// in small pieces, which network file systems can mix up. A rank that cannot open the file gets no blocks.
#pragma once

#include <cstring>
#include <functional>
#include <tgraph/comm/verdict.hpp>
#include <tgraph/io/block_hashes.hpp>
#include <tgraph/io/file.hpp>

namespace tgraph::detail {

class SharedWriting {
 public:
  using Put = std::function<void(Index offset, std::span<const std::byte>)>;

  /// The bytes to write, which the ranks hold between them.
  struct Source {
    Index bytes = 0;
    /// Whether every rank has all of [first, end).
    std::function<bool(Index first, Index end)> is_everywhere;
    /// Puts the bytes there that are this rank's to give, and for its own block those that all ranks have.
    std::function<void(Index first, Index end, bool is_own, const Put&)> give;
  };

  /// `file` is null on a rank that cannot write it, but not on the first. After an error, a rank goes on with
  /// the others, until the verdict is reached. Collective, as is `write`.
  SharedWriting(Communicator* ranks, File* file, Verdict& verdict)
      : ranks_(ranks),
        file_(file),
        verdict_(verdict),
        rank_(ranks == nullptr ? 0 : ranks->rank()),
        turns_(ranks == nullptr ? 1 : static_cast<std::size_t>(ranks->size())) {
    turns_[static_cast<std::size_t>(rank_)] = file == nullptr ? 0 : 1;
    add_up(turns_);
    for (i64& turn : turns_) turn = turn == 0 ? no_turn : writers_++;
  }

  /// From `start` on. Every rank gets the checksum of each block.
  std::vector<i64> write(Index start, const Source& source) {
    std::vector<i64> hashes(static_cast<std::size_t>(ceil_div(source.bytes, hashed_block)));
    for (Index round = 0; round < source.bytes; round += writers_ * hashed_block) {
      const auto block_of = [&](int rank) {
        const Index turn = turns_[static_cast<std::size_t>(rank)];
        const Index first =
            turn == no_turn ? source.bytes : std::min(round + turn * hashed_block, source.bytes);
        return std::pair(first, std::min(first + hashed_block, source.bytes));
      };
      const auto [first, end] = block_of(rank_);
      block_.resize(static_cast<std::size_t>(end - first));
      const Put place = [this, from = first](Index offset, std::span<const std::byte> bytes) {
        std::ranges::copy(bytes, block_.begin() + (offset - from));
      };
      verdict_.attempt([&, from = first, to = end] { source.give(from, to, true, place); });
      const int count =
          source.is_everywhere(round, round + writers_ * hashed_block) ? 1 : static_cast<int>(turns_.size());
      for (int step = 1; step < count; ++step) {
        const int to = (rank_ + step) % count;
        pack(source, block_of(to));
        trade(to, (rank_ + count - step) % count);
        unpack(place);
      }
      if (block_.empty()) continue;
      hashes[static_cast<std::size_t>(first / hashed_block)] = hash_of(block_);
      verdict_.attempt([&, at = start + first] {
        file_->seek(at);
        file_->write(block_);
      });
    }
    add_up(hashes);
    return hashes;
  }

 private:
  static constexpr i64 no_turn = -1;

  /// What goes before each run of bytes in a parcel.
  struct Label {
    Index offset = 0, bytes = 0;
  };

  void add_up(std::vector<i64>& numbers) const {
    if (ranks_ != nullptr)
      ranks_->all_reduce({1, ranks_->size()}, numbers.data(), std::ssize(numbers), DType::i64,
                         Reduction::sum);
  }

  void pack(const Source& source, std::pair<Index, Index> block) {
    leaving_.clear();
    verdict_.attempt([&] {
      source.give(block.first, block.second, false, [this](Index offset, std::span<const std::byte> bytes) {
        const Label label{offset, std::ssize(bytes)};
        for (const std::span<const std::byte> part : {std::as_bytes(std::span(&label, 1)), bytes})
          leaving_.insert(leaving_.end(), part.begin(), part.end());
      });
    });
    if (verdict_.has_failed()) leaving_.clear();
  }

  void trade(int to, int from) {
    const auto swap = [&](std::span<std::byte> out, std::span<std::byte> in) {
      const Transfer send{to, out.data(), std::ssize(out)}, receive{from, in.data(), std::ssize(in)};
      ranks_->exchange({&send, 1}, {&receive, 1});
    };
    std::size_t own = leaving_.size(), other = 0;
    swap(std::as_writable_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(&other, 1)));
    arriving_.resize(other);
    swap(leaving_, arriving_);
  }

  void unpack(const Put& place) const {
    for (std::span<const std::byte> rest = arriving_; !rest.empty();) {
      Label label;
      std::memcpy(static_cast<void*>(&label), rest.data(), sizeof label);
      place(label.offset, rest.subspan(sizeof label, static_cast<std::size_t>(label.bytes)));
      rest = rest.subspan(sizeof label + static_cast<std::size_t>(label.bytes));
    }
  }

  Communicator* ranks_;
  File* file_;
  Verdict& verdict_;
  int rank_;
  std::vector<i64> turns_;  // by rank: which of a round's blocks it takes
  i64 writers_ = 0;
  std::vector<std::byte> block_, leaving_, arriving_;
};

}  // namespace tgraph::detail
