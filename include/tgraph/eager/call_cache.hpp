// The part of an op object that knows no types: its prepared calls, its kernels' state and its scratch.
#pragma once

#include <mutex>
#include <tgraph/custom/op_contract.hpp>
#include <tgraph/eager/prepared_call.hpp>
#include <thread>

#ifdef TGRAPH_DEFINES_ENTRIES
#include <tgraph/run/kernel_states.hpp>
#endif

namespace tgraph::detail {

using Prepare = std::unique_ptr<PreparedCall> (*)(const Request&);

/// An output that the call makes, or whose kernel sizes it.
struct Destination {
  Allocator allocator = {};
  std::shared_ptr<const Sharding>* sharding = nullptr;  // is set before the allocator is called
};

/// Where a call's outputs go: into those that are `given`, or else into new ones.
struct CallOutputs {
  std::span<const Passed> given = {};
  std::span<const Destination> made = {};
  bool kernel_sizes = false;  // then one that is given only has to be apart from the inputs
};

class CallCache {
 public:
  TGRAPH_ENTRY CallCache(Device device, const OpAttributes& base, Options options);
  CallCache(const CallCache&) = delete;
  CallCache& operator=(const CallCache&) = delete;
  TGRAPH_ENTRY ~CallCache();

  /// Reads nothing that a call changes.
  [[nodiscard]] TGRAPH_ENTRY std::unique_ptr<PreparedCall> prepare(Prepare make,
                                                                   const OpAttributes* overrides,
                                                                   std::span<const Passed> inputs,
                                                                   std::span<const Passed> outputs) const;

  [[gnu::always_inline]] void call(Prepare make, const OpAttributes* overrides,
                                   std::span<const Passed> inputs, const CallOutputs& to) {
    const Turn turn(*this);
    const std::span<const Passed> outputs = to.given.first(to.kernel_sizes ? 0 : to.given.size());
    loans_.check();
    if (entries_.empty() || !entries_.back().matches(overrides, inputs, outputs))
      bring_to_back(make, overrides, inputs, outputs);
    PreparedCall& prepared = *entries_.back().call;
    const auto argument = [&](std::size_t i) -> const Passed& {
      return i < inputs.size() ? inputs[i] : to.given[i - inputs.size()];
    };
    for (const auto& [written, other, allows_same] : prepared.restrictions) {
      if (written < inputs.size() + to.given.size())
        check_apart(argument(written), argument(other), allows_same, other, inputs.size());
    }
    std::byte** address = prepared.addresses;
    for (const Passed& input : inputs) *address++ = input.data;
    for (const Passed& output : outputs) *address++ = output.data;
    for (std::size_t k = 0; k < to.made.size(); ++k) {
      const auto& [allocator, sharding] = to.made[k];
      if (sharding != nullptr) *sharding = prepared.outputs[k].sharding;
      *address++ = to.kernel_sizes ? nullptr : allocator.resize(allocator.owner, prepared.outputs[k].sizes);
    }
    *address = scratch_.data();
    prepared.run(to.kernel_sizes ? to.made[0].allocator : Allocator{}, calls_++);
  }

  TGRAPH_ENTRY void reset_state();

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
    std::vector<Seen> inputs, outputs;
    std::vector<std::pair<std::string, std::uint64_t>> overrides;
    std::unique_ptr<PreparedCall> call;

    [[nodiscard, gnu::always_inline]] bool matches(const OpAttributes* given, std::span<const Passed> passed,
                                                   std::span<const Passed> out) {
      if (passed.size() != inputs.size() || out.size() != outputs.size()) return false;
      for (std::size_t i = 0; i < passed.size(); ++i) {
        if (!inputs[i].matches(passed[i])) return false;
      }
      for (std::size_t k = 0; k < out.size(); ++k) {
        if (!outputs[k].matches(out[k])) return false;
      }
      const auto same = [](const OpAttributes::Entry& a, const auto& b) {
        return a.name == b.first && std::bit_cast<std::uint64_t>(a.value.value) == b.second;
      };
      return given == nullptr ? overrides.empty() : std::ranges::equal(entries(given), overrides, same);
    }
  };

  /// The entries are in the order of their last use.
  [[gnu::cold]] TGRAPH_ENTRY void bring_to_back(Prepare make, const OpAttributes* overrides,
                                                std::span<const Passed> inputs,
                                                std::span<const Passed> outputs);

  [[gnu::always_inline]] static void check_apart(const Passed& written, const Passed& other, bool allows_same,
                                                 std::size_t number, std::size_t inputs) {
    const auto a = reinterpret_cast<std::intptr_t>(written.data);
    const auto b = reinterpret_cast<std::intptr_t>(other.data);
    if (a >= b + other.bytes || b >= a + written.bytes || written.bytes == 0 || other.bytes == 0) return;
    if (allows_same && a == b && written.bytes == other.bytes) return;
    if (number >= inputs) fail("tgraph::OpObject: two outputs overlap.");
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
  std::uint64_t calls_ = 0;
  std::vector<Entry> entries_;
  std::shared_ptr<KernelStates> states_;
  Memory scratch_;
};

#ifdef TGRAPH_DEFINES_ENTRIES
// NOLINTBEGIN(misc-definitions-in-headers)
TGRAPH_ENTRY CallCache::CallCache(Device device, const OpAttributes& base, Options options)
    : options_(std::move(options)),
      loans_(options_),
      executor_(threads_for(options_), options_.pool),
      setting_{device, options_.communicator, &executor_, nullptr},
      states_(std::make_shared<KernelStates>()) {
  setting_.states = states_.get();
  if (options_.accelerator) fail("tgraph::OpObject: eager calls take no accelerator. Use tgraph::bind.");
  for (const auto& entry : base) base_[std::string(entry.name)] = entry.value.value;
}

TGRAPH_ENTRY CallCache::~CallCache() = default;

TGRAPH_ENTRY std::unique_ptr<PreparedCall> CallCache::prepare(Prepare make, const OpAttributes* overrides,
                                                              std::span<const Passed> inputs,
                                                              std::span<const Passed> outputs) const {
  SettingValues attributes = base_;
  for (const auto& entry : entries(overrides)) attributes[std::string(entry.name)] = entry.value.value;
  return make({options_, setting_, attributes, inputs, outputs});
}

TGRAPH_ENTRY void CallCache::reset_state() {
  const Turn turn(*this);
  states_->clear();
}

TGRAPH_ENTRY void CallCache::bring_to_back(Prepare make, const OpAttributes* overrides,
                                           std::span<const Passed> inputs, std::span<const Passed> outputs) {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    if (entry->matches(overrides, inputs, outputs))
      return static_cast<void>(std::rotate(entries_.rbegin(), entry, entry + 1));
  }
  Entry entry{{inputs.begin(), inputs.end()},
              {outputs.begin(), outputs.end()},
              {},
              prepare(make, overrides, inputs, outputs)};
  for (const auto& given : entries(overrides))
    entry.overrides.emplace_back(given.name, std::bit_cast<std::uint64_t>(given.value.value));
  entry.call->connect();
  if (scratch_.data() == nullptr || scratch_.size() < entry.call->scratch_bytes)
    scratch_ = Memory(entry.call->scratch_bytes, "a kernel's scratch");
  if (entries_.size() == most_entries) entries_.erase(entries_.begin());
  entries_.push_back(std::move(entry));
}
// NOLINTEND(misc-definitions-in-headers)
#endif

}  // namespace tgraph::detail
