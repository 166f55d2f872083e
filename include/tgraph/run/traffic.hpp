// The messages that are under way while a rank computes: the carries that stages hand on, the weights of a
// scan's next pass, and gradients.
#pragma once

#include <tgraph/run/cursor.hpp>
#include <tgraph/run/exchange.hpp>
#include <tgraph/train/buckets.hpp>

namespace tgraph::detail {

class Traffic final : Executor::Chore {
 public:
  Traffic(const Schedule& schedule, Cursor& cursor, const Memories& memories, const Run& run,
          const Topology& topology, Engine& engine)
      : schedule_(schedule),
        graph_(schedule.graph),
        cursor_(cursor),
        memories_(memories),
        run_(run),
        topology_(topology),
        engine_(engine),
        carries_(graph_.scopes.size()) {
    int carries = 0;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_carry(graph_[id]) && graph_.is_staged(graph_[id].scope))
        carries_[graph_[id].scope].add(id), ++carries;
      if (graph_.prefetches && can_prefetch(graph_, id))
        fetches_.try_emplace(id, Exchanger(graph_, cursor.ranges(), topology, engine),
                             Postings(engine.ranks(), 2 * topology.ranks()));
    }
    if (graph_.pipeline.axis == none) return;
    engine.set_stage(stage_group(graph_, topology));
    arriving_ = Postings(engine.ranks(), carries);
    for (int lane = 0; lane < graph_.pipeline.layers.size(); ++lane)
      leaving_.emplace_back(engine.ranks(), carries);
  }
  Traffic(const Traffic&) = delete;
  Traffic& operator=(const Traffic&) = delete;
  ~Traffic() = default;

  /// Whether a graph has any.
  static bool flows_in(const Graph& graph) {
    return graph.pipeline.axis != none || graph.prefetches || graph.overlapped_axis != none;
  }

  /// At the start of a run, on its thread.
  void start() { engine_.executor().set_chore(this); }

  /// Before a staged scan.
  void receive_carries(Id scan) {
    hand_carries(scan, -1, arriving_);
    arriving_.complete();
  }

  /// After it. In the loop over micro-batches, they leave while the stage goes on.
  void send_carries(Id scan, bool as_zeros) {
    for (int k = 0; as_zeros && k < carries_[scan].size(); ++k)
      std::ranges::fill(memory_of(carries_[scan][k]), std::byte{});
    const Id loop = graph_.pipeline.loop;
    Postings& messages = lane_of(loop == none ? 0 : cursor_.ranges().pass(loop));
    hand_carries(scan, 1, messages);
    if (loop == none) messages.complete();
  }

  /// Waits until the lane of a micro-batch is free.
  void clear_lane(Index pass) { lane_of(pass).complete(); }

  /// In place of the exchange in that step, unless it returns false.
  bool fetch(int number) {
    const Step& step = schedule_.steps[number];
    const auto found = fetches_.find(step.node);
    if (found == fetches_.end()) return false;
    auto& [exchanger, messages] = found->second;
    const NodeRecord& node = graph_[step.node];
    const Cursor::Resolved& tensors = cursor_.ready(number);
    const Index pass = cursor_.ranges().pass(step.scope);
    if (pass == 0) exchanger.start(node, tensors.from, tensors.scratch, messages);
    exchanger.finish(tensors.from, tensors.to, cursor_.adds(step.adds), messages);
    if (pass + 1 == cursor_.ranges().passes(graph_, step.scope)) return true;
    RawView next = tensors.from;
    next.data = offset_from(next.data, cursor_.place_of(node.in[0], step.scope).pace);
    exchanger.start(node, next, tensors.scratch, messages);
    return true;
  }

  /// After a run that has failed.
  void abandon() noexcept {
    arriving_.withdraw();
    for (Postings& messages : leaving_) messages.withdraw();
    for (auto& [id, fetch] : fetches_) fetch.second.withdraw();
  }

 private:
  void attend() noexcept override {
    engine_.ranks()->move_on();
    if (Buckets* const buckets = run_.trainer == nullptr ? nullptr : run_.trainer->buckets())
      buckets->advance();
  }

  Postings& lane_of(Index pass) { return leaving_[static_cast<std::size_t>(pass) % leaving_.size()]; }

  [[nodiscard]] std::span<std::byte> memory_of(Id carry) const {
    const Place place = cursor_.place_of(carry);
    return {offset_from(memories_.addresses[place.memory], place.offset),
            static_cast<std::size_t>(cursor_.ranges().bytes(graph_[carry]))};
  }

  /// With the stage that is `steps` further in the scan's direction, if there is one.
  void hand_carries(Id scan, int steps, Postings& messages) {
    const int axis = graph_.pipeline.axis, rank = engine_.rank();
    const bool is_reverse = graph_.scopes[scan].reverse;
    const Index other = depth_in(graph_, scan, topology_.position(rank).coordinate[axis]) + steps;
    if (other < 0 || other >= graph_.pipeline.layers.size()) return;
    const Topic topic = is_reverse ? Topic::to_earlier_stage : Topic::to_later_stage;
    for (const Id carry : carries_[scan]) {
      const std::span<std::byte> memory = memory_of(carry);
      const Transfer transfer{topology_.neighbour(rank, axis, is_reverse ? -steps : steps), memory.data(),
                              std::ssize(memory)};
      steps > 0 ? messages.send(transfer, topic) : messages.receive(transfer, topic);
    }
  }

  const Schedule& schedule_;
  const Graph& graph_;
  Cursor& cursor_;
  const Memories& memories_;
  const Run& run_;
  const Topology& topology_;
  Engine& engine_;
  Table<Table<Id>> carries_;  // by staged scan
  Postings arriving_;
  std::vector<Postings> leaving_;  // by lane
  std::map<Id, std::pair<Exchanger, Postings>> fetches_;
};

}  // namespace tgraph::detail
