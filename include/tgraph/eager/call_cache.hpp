// The part of an op object that knows no types: its prepared calls, its kernels' state and its scratch.
#pragma once

#include <mutex>
#include <tgraph/custom/op_contract.hpp>
#include <tgraph/eager/prepared_call.hpp>
#include <thread>

namespace tgraph::detail {

using Prepare = std::unique_ptr<PreparedCall> (*)(const Request&);

/// Where a call's result goes: into `given`, or else into memory from the allocator.
struct Destination {
  const Passed* given = nullptr;
  Allocator allocator = {};
  std::shared_ptr<const Sharding>* sharding = nullptr;  // is set before the allocator is called
  bool kernel_sizes = false;                            // then `given` only has to be apart from the inputs
};

class CallCache {
 public:
  CallCache(Device device, const OpAttributes& base, Options options)
      : options_(std::move(options)),
        loans_(options_),
        executor_(threads_for(options_), options_.pool),
        setting_{device, options_.communicator, &executor_} {
    if (options_.accelerator) fail("tgraph::OpObject: eager calls take no accelerator. Use tgraph::bind.");
    for (const auto& entry : base) base_[std::string(entry.name)] = entry.value.value;
  }

  /// Reads nothing that a call changes.
  [[nodiscard]] std::unique_ptr<PreparedCall> prepare(Prepare make, const OpAttributes* overrides,
                                                      std::span<const Passed> inputs,
                                                      const Passed* output) const {
    SettingValues attributes = base_;
    for (const auto& entry : entries(overrides)) attributes[std::string(entry.name)] = entry.value.value;
    return make({options_, setting_, attributes, inputs, output});
  }

  [[gnu::always_inline]] void call(Prepare make, const OpAttributes* overrides,
                                   std::span<const Passed> inputs, const Destination& to) {
    const Turn turn(*this);
    const Passed* const output = to.kernel_sizes ? nullptr : to.given;
    loans_.check();
    if (entries_.empty() || !entries_.back().matches(overrides, inputs, output))
      bring_to_back(make, overrides, inputs, output);
    Entry& entry = entries_.back();
    PreparedCall& prepared = *entry.call;
    for (const auto& [written, other, allows_same] : prepared.restrictions) {
      if (written < inputs.size() || to.given != nullptr)
        check_apart(written < inputs.size() ? inputs[written] : *to.given, inputs[other], allows_same, other);
    }
    std::byte** const slots = entry.slots.data();
    for (std::size_t i = 0; i < inputs.size(); ++i) slots[i] = inputs[i].data;
    if (to.sharding != nullptr) *to.sharding = prepared.sharding;
    const bool allocates = to.given == nullptr && !to.kernel_sizes && to.allocator.resize != nullptr;
    slots[inputs.size()] = allocates           ? to.allocator.resize(to.allocator.owner, prepared.sizes)
                           : output == nullptr ? nullptr
                                               : output->data;
    slots[inputs.size() + 1] = scratch_.data();
    prepared.run({slots, nullptr, &states_}, to.allocator);
  }

  void reset_state() {
    const Turn turn(*this);
    states_.clear();
  }

 private:
  static constexpr std::size_t most_entries = 64;

  /// Holds the mutex, unless this thread does already and would wait for itself.
  class Turn {
   public:
    explicit Turn(CallCache& cache) : cache_(cache) {
      if (cache.holder_.load(std::memory_order_relaxed) == std::this_thread::get_id())
        fail("tgraph::OpObject: a kernel called the object that is running it.");
      cache.mutex_.lock();
      cache.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      cache_.holder_.store({}, std::memory_order_relaxed);
      cache_.mutex_.unlock();
    }

   private:
    CallCache& cache_;
  };

  static std::span<const OpAttributes::Entry> entries(const OpAttributes* attributes) {
    if (attributes == nullptr) return {};
    return {attributes->begin(), attributes->end()};
  }

  struct Seen {
    const TensorKind* kind;
    Extents sizes;
    std::shared_ptr<const Sharding> sharding;

    explicit Seen(const Passed& argument) : kind(argument.kind), sizes(argument.extents()) {
      if (argument.sharding != nullptr) sharding = *argument.sharding;
    }

    [[nodiscard, gnu::always_inline]] bool matches(const Passed& argument) {
      if (argument.kind != kind) return false;
      for (int p = 0; p < argument.kind->dims.size(); ++p) {
        if (argument.sizes[p] != sizes[p]) return false;
      }
      if (argument.sharding == nullptr) return sharding == nullptr;
      return *argument.sharding == sharding || takes(*argument.sharding);
    }

    /// An equal one replaces its own, so that the same tensor matches at once the next time.
    [[gnu::noinline]] bool takes(const std::shared_ptr<const Sharding>& other) {
      if (sharding == nullptr || *other != *sharding) return false;
      sharding = other;
      return true;
    }
  };

  struct Entry {
    std::vector<Seen> inputs;
    std::optional<Seen> output;
    std::vector<std::pair<std::string, std::uint64_t>> overrides;
    std::unique_ptr<PreparedCall> call;
    std::vector<std::byte*> slots;

    [[nodiscard, gnu::always_inline]] bool matches(const OpAttributes* given, std::span<const Passed> passed,
                                                   const Passed* out) {
      if (passed.size() != inputs.size() || (out != nullptr) != output.has_value()) return false;
      for (std::size_t i = 0; i < passed.size(); ++i) {
        if (!inputs[i].matches(passed[i])) return false;
      }
      const auto same = [](const OpAttributes::Entry& a, const auto& b) {
        return a.name == b.first && std::bit_cast<std::uint64_t>(a.value.value) == b.second;
      };
      return (out == nullptr || output->matches(*out)) && std::ranges::equal(entries(given), overrides, same);
    }
  };

  /// The entries are in the order of their last use.
  [[gnu::noinline]] void bring_to_back(Prepare make, const OpAttributes* overrides,
                                       std::span<const Passed> inputs, const Passed* output) {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (entry->matches(overrides, inputs, output))
        return static_cast<void>(std::rotate(entries_.rbegin(), entry, entry + 1));
    }
    Entry entry{{inputs.begin(), inputs.end()},
                {},
                {},
                prepare(make, overrides, inputs, output),
                std::vector<std::byte*>(inputs.size() + 2)};
    if (output != nullptr) entry.output.emplace(*output);
    for (const auto& given : entries(overrides))
      entry.overrides.emplace_back(given.name, std::bit_cast<std::uint64_t>(given.value.value));
    entry.call->connect();
    if (scratch_.data() == nullptr || scratch_.size() < entry.call->scratch_bytes)
      scratch_ = Memory(entry.call->scratch_bytes, "a kernel's scratch");
    if (entries_.size() == most_entries) entries_.erase(entries_.begin());
    entries_.push_back(std::move(entry));
  }

  [[gnu::always_inline]] static void check_apart(const Passed& written, const Passed& other, bool allows_same,
                                                 std::size_t number) {
    const auto a = reinterpret_cast<std::intptr_t>(written.data);
    const auto b = reinterpret_cast<std::intptr_t>(other.data);
    if (a >= b + other.bytes || b >= a + written.bytes || written.bytes == 0 || other.bytes == 0) return;
    if (allows_same && a == b && written.bytes == other.bytes) return;
    fail("tgraph::OpObject: a tensor that the call writes overlaps input ", number,
         allows_same ? ". It may be that very tensor, but not a part of it."
                     : ", which its kernel does not allow.");
  }

  Options options_;
  Loans loans_;
  TeamExecutor executor_;
  EagerSetting setting_;
  SettingValues base_;
  std::atomic<std::thread::id> holder_;  // of the mutex
  std::mutex mutex_;                     // guards what follows
  std::vector<Entry> entries_;
  KernelStates states_;
  Memory scratch_;
};

}  // namespace tgraph::detail
