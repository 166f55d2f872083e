// Moves a program's tensors, within a rank and between ranks, wherever they lie: on the host, or on an
// accelerator.
#pragma once

#include <tgraph/comm/combine.hpp>
#include <tgraph/cpu/kernels.hpp>
#include <tgraph/device/accelerator.hpp>

namespace tgraph::detail {

class Engine {
 public:
  /// `ranks` is null for one rank, and `accelerator` for the host.
  Engine(Executor& executor, Communicator* ranks, std::shared_ptr<Accelerator> accelerator = nullptr)
      : executor_(executor),
        ranks_(ranks),
        accelerator_(std::move(accelerator)),
        queue_(accelerator_ ? accelerator_->make_queue() : nullptr) {
    if (queue_ && has_peers() && ranks_->reaches_device()) queue_->set_ranks(ranks_);
  }

  [[nodiscard]] Executor& executor() const { return executor_; }
  [[nodiscard]] Communicator* ranks() const { return ranks_; }
  [[nodiscard]] int rank() const { return ranks_ == nullptr ? 0 : ranks_->rank(); }
  [[nodiscard]] const std::shared_ptr<Accelerator>& accelerator() const { return accelerator_; }
  /// Null on the host.
  [[nodiscard]] Queue* queue() const { return queue_.get(); }

  /// Whether a collective has to wait for the device, and pass through the host's memory.
  [[nodiscard]] bool stages() const { return queue_ != nullptr && has_peers() && !ranks_->reaches_device(); }
  [[nodiscard]] bool has_peers() const { return ranks_ != nullptr && ranks_->size() > 1; }

  /// The ranks of this one's stage in a pipeline. A collective among them does not wait for the others.
  void set_stage(Group stage) { stage_ = stage; }
  [[nodiscard]] Group stage() const { return stage_.value_or(Group{1, has_peers() ? ranks_->size() : 1}); }

  /// For the device, with the collectives that are queued there.
  void wait() const { queue_->wait_with_collectives(); }

  /// The views have the same sizes and compute type. `blocks` are those of `from`, if it is quantized.
  void copy(const RawView& from, const RawView& to, bool accumulate, const Blocks* blocks = nullptr) const {
    queue_ ? queue_->copy(cpu::copy_nest(from, to, accumulate), to.dtype)
           : cpu::copy_view(from, to, accumulate, executor_, blocks);
  }

  void fill(const RawView& view, double value) const {
    queue_ ? queue_->fill(cpu::nest_over(view, false), view.dtype, value)
           : cpu::fill_view(view, value, executor_);
  }

  void combine(void* total, const void* share, Index count, DType dtype, Reduction reduction) const {
    if (queue_) return queue_->combine(total, share, count, dtype, reduction, 1);
    comm::combiner(dtype, reduction)(total, share, count * size_of(dtype));
  }

  void all_reduce(Group group, void* data, Index count, DType dtype, Reduction reduction) {
    if (!has_peers()) return;
    const Apart apart(*this, group.stride * group.count <= stage().count);
    const Reduction kind = reduction == Reduction::mean ? Reduction::sum : reduction;
    if (stages()) {
      const Index bytes = count * size_of(dtype);
      make_room(bytes);
      accelerator_->transfer(staged_.data(), data, bytes);
      ranks_->all_reduce(group, staged_.data(), count, dtype, kind);
      accelerator_->transfer(data, staged_.data(), bytes);
    } else {
      queue_ ? ranks_->all_reduce_on(queue_->stream(), group, data, count, dtype, kind)
             : ranks_->all_reduce(group, data, count, dtype, kind);
    }
    if (reduction != Reduction::mean) return;
    if (queue_) return queue_->combine(data, nullptr, count, dtype, reduction, group.count);
    const auto divide = [&]<class T>(T* values) {
      for (Index i = 0; i < count; ++i) values[i] /= static_cast<T>(group.count);
    };
    dtype == DType::f32 ? divide(static_cast<f32*>(data)) : divide(static_cast<f64*>(data));
  }

  /// All the transfers lie within `area`, and are changed if they pass through the host.
  void exchange(std::span<Transfer> sends, std::span<Transfer> receives, std::span<std::byte> area,
                bool is_in_stage) {
    if (!has_peers()) return;
    const Apart apart(*this, is_in_stage);
    if (!stages())
      return queue_ ? ranks_->exchange_on(queue_->stream(), sends, receives)
                    : ranks_->exchange(sends, receives);
    make_room(std::ssize(area));
    accelerator_->transfer(staged_.data(), area.data(), std::ssize(area));
    for (const auto list : {sends, receives}) {
      for (Transfer& transfer : list) transfer.data = staged_.data() + (transfer.data - area.data());
    }
    ranks_->exchange(sends, receives);
    accelerator_->transfer(area.data(), staged_.data(), std::ssize(area));
  }

 private:
  /// While it lives, collectives are those of the stage alone.
  struct Apart {
    Apart(const Engine& engine, bool holds) : ranks(*engine.ranks_) {
      if (holds) ranks.keep_to(engine.stage_);
    }
    Apart(const Apart&) = delete;
    Apart& operator=(const Apart&) = delete;
    ~Apart() { ranks.keep_to({}); }
    Communicator& ranks;
  };

  void make_room(Index bytes) {
    queue_->wait();
    staged_.resize(std::max(staged_.size(), static_cast<std::size_t>(bytes)));
  }

  Executor& executor_;
  Communicator* ranks_;
  std::shared_ptr<Accelerator> accelerator_;
  std::unique_ptr<Queue> queue_;
  std::vector<std::byte> staged_;
  std::optional<Group> stage_;
};

}  // namespace tgraph::detail
