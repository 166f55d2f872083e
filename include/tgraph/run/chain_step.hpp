// A chain as one step of a schedule: where its tensors lie, and which of its outputs add.
#pragma once

#include <tgraph/core/epilogue.hpp>
#include <tgraph/cpu/chain.hpp>
#include <tgraph/run/schedule.hpp>

namespace tgraph::detail {

class ChainStep final : Epilogue {
 public:
  /// It runs the chain that is the state of its call.
  static constexpr Kernel kernel{
      .key = {},
      .run = [](const Call& call) { static_cast<const cpu::ChainCall*>(call.state)->run(*call.executor); },
      .name = "chain"};

  ChainStep(const Schedule& schedule, const Chain& chain) : call(chain), schedule_(schedule), chain_(chain) {
    for (const Stage& stage : chain.stages) {
      stage.for_each_tensor([&](Id value, bool is_written) {
        const Schedule::Facts& facts = schedule.facts[value];
        const int number = values_.add(value);
        if (!is_written) return;
        if (facts.adds.decides != none) varying_.add(number);
        if (facts.adds.always) call.operand(number).delivery = cpu::ChainCall::Delivery::adds;
      });
    }
  }

  [[nodiscard]] int tensors() const { return values_.size(); }
  /// Whether every run and every pass writes its outputs in the same way.
  [[nodiscard]] bool is_fixed() const { return varying_.empty(); }

  void describe(const Ranges& ranges, NodeCall::Locator& locator) {
    for (int k = 0; k < values_.size(); ++k) {
      const RawView view = locator.locate(values_[k], static_cast<void*>(&call.address(k)));
      const Shape& shape = schedule_.graph[values_[k]].shape;
      cpu::ChainCall::Operand& operand = call.operand(k);
      operand.stored = view.dtype;
      if (values_[k] == chain_.result)
        is_dense_ = view.strides == dense_view(nullptr, view.dtype, view.sizes).strides;
      for (int p = 0; p < chain_.shape.size(); ++p) {
        const int position = shape.find(chain_.shape[p]);
        operand.strides[p] = position == none ? 0 : view.strides[position];
      }
    }
    call.arrange(ranges.extents(chain_.shape));
  }

  /// `is_adding` says what an `Adding` comes to now. A run that `discards` leaves the gradients alone.
  void deliver(const auto& is_adding, bool discards) {
    using enum cpu::ChainCall::Delivery;
    for (const int number : varying_) {
      const Schedule::Facts& facts = schedule_.facts[values_[number]];
      const auto now = facts.is_gradient && discards ? drops : is_adding(facts.adds) ? adds : writes;
      if (std::exchange(call.operand(number).delivery, now) != now) call.settle();
    }
  }

  /// Runs a product, with the chain as its epilogue if it takes that.
  void run_after(const Kernel& product, Call& its_call) {
    is_taken = false;
    its_call.epilogue = is_dense_ && call.has_long_rows() ? this : nullptr;
    product.run(its_call);
    if (!is_taken) call.run(*its_call.executor);
  }

  cpu::ChainCall call;

 private:
  void finish(Index first, std::span<const Index> rows, Index width) const override {
    for (std::size_t i = 0, end = 1; i < rows.size(); i = end++) {
      const Index pitch = end < rows.size() ? std::max<Index>(rows[end] - rows[i], 0) : 0;
      while (end < rows.size() && pitch > 0 && rows[end] == rows[end - 1] + pitch) ++end;
      call.run_part(first + rows[i], static_cast<Index>(end - i), pitch, width);
    }
  }

  const Schedule& schedule_;
  const Chain& chain_;
  Table<Id> values_;       // by tensor
  Table<int> varying_;     // the outputs that lie in a total or a gradient
  bool is_dense_ = false;  // the product's result, so that an offset in it is an element's number
};

}  // namespace tgraph::detail
