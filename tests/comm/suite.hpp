// What every communicator must do. Catch2's assertions are not safe on several threads, and a rank that
// stopped early would strand its peers, so each rank runs to the end and returns a list of what failed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <numeric>
#include <string>
#include <tgraph/comm/communicator.hpp>
#include <tgraph/comm/reducer.hpp>
#include <vector>

#include "support/errors.hpp"

namespace tgraph::test {

class CommunicatorSuite {
 public:
  /// Collective. Returns one line for each failure on this rank.
  static std::string run(Communicator& communicator) {
    CommunicatorSuite suite(communicator);
    const int ranks = communicator.size();
    suite.check_axis({1, ranks});  // before any prepare
    suite.check_reducer({1, ranks});
    for (int stride = 1; stride <= ranks; ++stride) {
      for (int count = 1; count < ranks; ++count) {
        if (ranks % (stride * count) != 0) continue;
        communicator.prepare({stride, count});
        communicator.prepare({stride, count});
        suite.check_axis({stride, count});
        suite.check_reducer({stride, count});
      }
    }
    suite.check_rank_lists();
    suite.check_exchanges();
    suite.check_postings();
    suite.check_refusals();
    suite.check_many_calls();
    return suite.failures_;
  }

 private:
  using Group = detail::Group;

  explicit CommunicatorSuite(Communicator& communicator) : comm_(communicator) {}

  template <class... Parts>
  void expect(bool holds, const Parts&... parts) {
    if (!holds) failures_ += detail::text("rank ", comm_.rank(), ": ", parts..., "\n");
  }

  /// Found from the definition of a group, in the mesh's order. A rank that the mesh lacks is alone.
  [[nodiscard]] std::vector<int> members(Group group) const {
    const std::vector<int> mesh =
        group.ranks.empty() ? all_ranks() : std::vector(group.ranks.begin(), group.ranks.end());
    const Index own = std::ranges::find(mesh, comm_.rank()) - mesh.begin();
    if (own == std::ssize(mesh)) return {comm_.rank()};
    const auto elsewhere = [&](Index place) {
      return place - place / group.stride % group.count * group.stride;
    };
    std::vector<int> found;
    for (Index place = 0; place < std::ssize(mesh); ++place) {
      if (elsewhere(place) == elsewhere(own)) found.push_back(mesh[static_cast<std::size_t>(place)]);
    }
    return found;
  }

  [[nodiscard]] std::vector<int> all_ranks() const {
    std::vector<int> ranks(static_cast<std::size_t>(comm_.size()));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  /// Floats are sevenths, whose sum depends on the order; i64s need all their bits.
  template <class T>
  static T sample(int rank, Index i) {
    const Index mixed = (i * 7919 + rank * (104729 + i * 31)) % 2003 - 1001;
    if constexpr (std::same_as<T, bool>) {
      return ((i >> (rank % 8)) & 1) != 0;
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(mixed) / 7;
    } else {
      return static_cast<T>(sizeof(T) == 8 ? mixed * ((Index{1} << 44) + 1) : mixed);
    }
  }

  /// Integers wrap.
  template <class T>
  static T times(T a, T b) {
    if constexpr (std::floating_point<T>) {
      return a * b;
    } else {
      return static_cast<T>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
    }
  }

  template <class T>
  void check_values(Group group, Index count, Reduction reduction) {
    // One guard element at each end, which also takes the buffer off its alignment.
    const auto data = std::make_unique<T[]>(static_cast<std::size_t>(count + 2));
    T* values = data.get() + 1;
    for (Index i = -1; i <= count; ++i) values[i] = sample<T>(comm_.rank(), i);
    comm_.all_reduce(group, values, count, dtype_of<T>, reduction);

    const std::vector<int> ranks = members(group);
    Index wrong = 0;
    for (Index i = 0; i < count; ++i) {
      T expected = sample<T>(ranks[0], i);
      for (std::size_t place = 1; place < ranks.size(); ++place) {
        const T share = sample<T>(ranks[place], i);
        if (reduction == Reduction::sum) expected = static_cast<T>(expected + share);
        if (reduction == Reduction::max) expected = std::max(expected, share);
        if (reduction == Reduction::min) expected = std::min(expected, share);
        if (reduction == Reduction::product) expected = times(expected, share);
        if (reduction == Reduction::any) expected = static_cast<T>(expected != T{} || share != T{});
        if (reduction == Reduction::all) expected = static_cast<T>(expected != T{} && share != T{});
      }
      wrong += values[i] != expected;
    }
    for (const Index i : {Index{-1}, count}) wrong += values[i] != sample<T>(comm_.rank(), i);
    expect(wrong == 0, wrong, " wrong of ", count, " ", detail::name_of(dtype_of<T>), ", reduction ",
           static_cast<int>(reduction), ", stride ", group.stride, ", count ", group.count, ", listed ranks ",
           group.ranks.size());
  }

  template <class T>
  void check_special_floats(Group group, Reduction reduction) {
    const std::vector<int> ranks = members(group);
    // Element i is NaN on the member at i % group.count alone.
    std::vector<T> values(67, static_cast<T>(comm_.rank()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (ranks[i % ranks.size()] == comm_.rank()) values[i] = std::numeric_limits<T>::quiet_NaN();
    }
    comm_.all_reduce(group, values.data(), std::ssize(values), dtype_of<T>, reduction);
    for (const T value : values) expect(std::isnan(value), "a NaN was lost");

    // Zeros compare equal, yet all ranks must end with the same one.
    T zero = comm_.rank() == ranks[0] ? -T{0} : T{0};
    comm_.all_reduce(group, &zero, 1, dtype_of<T>, reduction);
    i32 negatives = std::signbit(zero) ? 1 : 0;
    comm_.all_reduce(group, &negatives, 1, DType::i32, Reduction::sum);
    expect(negatives == 0 || negatives == std::ssize(ranks), "the ranks hold zeros of different signs");
  }

  void check_axis(Group group) {
    for (const Reduction reduction : {Reduction::sum, Reduction::max, Reduction::min, Reduction::product}) {
      for (const Index count : {0, 1, 17, 5003}) {
        check_values<f32>(group, count, reduction);
        check_values<f64>(group, count, reduction);
        check_values<i32>(group, count, reduction);
        check_values<i64>(group, count, reduction);
        check_values<bool>(group, count, reduction);
      }
      check_special_floats<f32>(group, reduction);
      check_special_floats<f64>(group, reduction);
    }
    for (const Reduction reduction : {Reduction::any, Reduction::all}) {
      for (const Index count : {0, 1, 17, 5003}) check_values<bool>(group, count, reduction);
    }
    // Several pieces, the last one short.
    if (group.count > 1) check_values<f64>(group, 300'007, Reduction::sum);
    // Shards are uneven, so groups differ in their counts; the first group has nothing.
    check_values<f32>(group, Index{members(group)[0]} * 101, Reduction::sum);
    comm_.all_reduce(group, nullptr, 0, DType::f32, Reduction::sum);

    i32 largest = std::numeric_limits<i32>::max();
    comm_.all_reduce(group, &largest, 1, DType::i32, Reduction::sum);
    expect(largest == static_cast<i32>(Index{std::numeric_limits<i32>::max()} * std::ssize(members(group))),
           "a sum must wrap");
  }

  void check_rank_lists() {
    std::vector<int> permuted = all_ranks();
    std::ranges::reverse(permuted);
    if (permuted.size() > 2) std::swap(permuted[0], permuted[1]);
    check_mesh(permuted);
    if (comm_.size() == 1) return;
    // The two subsets differ in their lists alone, so neither may be taken for the other.
    for (const int absent : {0, comm_.size() - 1}) {
      std::vector<int> subset = permuted;
      std::erase(subset, absent);
      check_mesh(subset);
    }
  }

  /// The mesh as one axis and, if its size is even, as two.
  void check_mesh(const std::vector<int>& ranks) {
    const auto check = [&](int stride, int count) {
      // A group is known by its ranks, not by where they are stored.
      const std::vector<int> copy(ranks.begin(), ranks.end());
      comm_.prepare({stride, count, copy});
      check_axis({stride, count, ranks});
    };
    const int size = static_cast<int>(ranks.size());
    check(1, size);
    if (size > 2 && size % 2 == 0) {
      check(1, 2);
      check(2, size / 2);
    }
  }

  /// `length(from, to)` is the number of bytes, or -1 for no transfer at all.
  void check_exchange(const char* name, const auto& length) {
    constexpr std::byte guard{0xFF};
    const auto message = [&](int from, int to) {
      std::vector<std::byte> bytes(static_cast<std::size_t>(length(from, to) + 2), guard);
      for (Index i = 1; i + 1 < std::ssize(bytes); ++i) {
        bytes[static_cast<std::size_t>(i)] = static_cast<std::byte>((i + from * 37 + to * 101) % 251);
      }
      return bytes;
    };
    const int self = comm_.rank();
    std::vector<std::vector<std::byte>> outboxes(all_ranks().size()), inboxes(outboxes.size());
    std::vector<detail::Transfer> sends, receives;
    for (const int peer : all_ranks()) {
      if (peer == self) continue;
      const auto i = static_cast<std::size_t>(peer);
      outboxes[i] = message(self, peer);
      inboxes[i].assign(static_cast<std::size_t>(Index{length(peer, self)} + 2), guard);
      const auto add = [&](auto& transfers, std::vector<std::byte>& box, Index bytes) {
        if (bytes >= 0) transfers.push_back({peer, bytes == 0 ? nullptr : box.data() + 1, bytes});
      };
      add(sends, outboxes[i], length(self, peer));
      add(receives, inboxes[i], length(peer, self));
    }
    std::ranges::reverse(receives);  // transfers pair up by peer, in any order
    comm_.exchange(sends, receives);
    for (const int peer : all_ranks()) {
      if (peer == self) continue;
      const auto i = static_cast<std::size_t>(peer);
      expect(inboxes[i] == message(peer, self), name, " exchange: wrong bytes from rank ", peer);
      expect(outboxes[i] == message(self, peer), name, " exchange: the bytes for rank ", peer, " changed");
    }
  }

  void check_exchanges() {
    const int ranks = comm_.size();
    check_exchange("absent", [](int, int) { return -1; });
    check_exchange("empty", [](int, int) { return 0; });
    check_exchange("uneven", [](int from, int to) { return (from * 5 + to * 2) % 4 * (97 + from); });
    check_exchange("one-way", [](int from, int to) { return from < to ? 33 + to : -1; });
    // Too long for MPI to buffer, so ranks that all sent before receiving would hang.
    check_exchange("ring", [&](int from, int to) { return to == (from + 1) % ranks ? 300'007 : -1; });
    // Each rank in turn has nothing, and so may run ahead to the next call.
    for (int round = 0; round < 24; ++round) {
      const int idle = round % ranks;
      check_exchange("partial",
                     [&](int from, int to) { return from == idle || to == idle ? -1 : 1 + round + from; });
    }
  }

  // Around a ring, with the topics received in another order than they are sent in, and a collective between.
  void check_postings() {
    using detail::Topic;
    const int ranks = comm_.size(), next = (comm_.rank() + 1) % ranks,
              before = (comm_.rank() + ranks - 1) % ranks;
    const Topic topics[] = {Topic::weights, Topic::weights, Topic::weights, Topic::to_later_stage};
    const auto message = [](int from, std::size_t number) {
      constexpr std::size_t sizes[] = {300'007, 0, 5, 5};
      return std::vector(sizes[number], static_cast<std::byte>(4 * from + static_cast<int>(number)));
    };
    std::vector<std::byte> sent[4], received[4];
    detail::Postings messages(&comm_, 8);
    for (std::size_t k = 0; k < 4; ++k) {
      received[k].resize((sent[k] = message(comm_.rank(), k)).size());
      messages.send({next, sent[k].data(), std::ssize(sent[k])}, topics[k]);
    }
    std::ignore = comm_.any(false);
    expect(!messages.complete(false), "a long message was done before it was awaited");
    std::ignore = comm_.any(false);
    for (const std::size_t k : {3U, 0U, 1U, 2U})
      messages.receive({before, received[k].data(), std::ssize(received[k])}, topics[k]);
    messages.complete();
    for (std::size_t k = 0; k < 4; ++k)
      expect(received[k] == message(before, k), "posted message ", k, " is wrong");
  }

  // Jobs that are shorter than the group, and longer than the whole inbox.
  void check_reducer(Group group) {
    if (group.count == 1) return;
    std::vector<std::byte> inbox(static_cast<std::size_t>(detail::Inbox(20'000, group.count).bytes()));
    detail::Reducer reducer(comm_, group, inbox, 3);
    for (int round = 0; round < 2; ++round) {
      std::vector<f32> found(12'001);
      for (int i = round; f32 & value : found)
        value = 1 / static_cast<f32>(1 + (i++ + 7 * comm_.rank()) % 31);
      std::vector<f32> expected = found;
      comm_.all_reduce(group, expected.data(), std::ssize(expected), DType::f32, Reduction::sum);
      f32* first = found.data();
      for (const Index count : {1, 11'000, 1000}) {
        reducer.add(reinterpret_cast<std::byte*>(std::exchange(first, first + count)), 4 * count, DType::f32);
        if (comm_.rank() % 2 == round) reducer.advance();
      }
      reducer.finish();
      expect(found == expected, "a Reducer of ", group.count, " at stride ", group.stride,
             " differs from an all-reduce");
    }
  }

  void check_refusals() {
    const auto refuses = [&](const char* words, Group group, f32* data, Index count, Reduction reduction) {
      const std::string message =
          error_of([&] { comm_.all_reduce(group, data, count, DType::f32, reduction); });
      expect(message.find(words) != std::string::npos, "expected '", words, "', got '", message, "'");
    };
    const Group all{1, comm_.size()};
    f32 value = 0;
    refuses("negative", all, &value, -1, Reduction::sum);
    refuses("null", all, nullptr, 1, Reduction::sum);
    for (const Reduction reduction : {Reduction::none, Reduction::mean}) {
      refuses("sum, max, min, product, any or all", all, &value, 1, reduction);
    }
    const int lone[] = {0};
    refuses("not an axis of a mesh of 1 ", {1, 2, lone}, &value, 1, Reduction::sum);
    for (const Group group : {Group{0, 1}, Group{1, 0}, Group{1, all.count + 1}, Group{1 << 16, 1 << 16}}) {
      refuses("not an axis", group, &value, 1, Reduction::sum);
      expect(!error_of([&] { comm_.prepare(group); }).empty(), "prepare took a bad group");
    }
  }

  // A fast rank's next call must not disturb a slow rank's last.
  void check_many_calls() {
    const Index ranks = comm_.size();
    for (Index round = 0; round < 200; ++round) {
      i64 value = round + comm_.rank();
      comm_.all_reduce({1, comm_.size()}, &value, 1, DType::i64, Reduction::sum);
      expect(value == round * ranks + ranks * (ranks - 1) / 2, "round ", round, " gave ", value);
    }
  }

  Communicator& comm_;
  std::string failures_;
};

}  // namespace tgraph::test
