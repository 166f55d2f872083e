// A sum, a loop's edge or a gradient is a sink: rather than read its operand, it has the operand's kernel
// write or add straight into its own memory. So a gradient needs no temporary, and a kept value no copy.
#pragma once

#include <tgraph/lower/chains.hpp>
#include <tgraph/lower/in_place.hpp>
#include <tgraph/shard/reshard.hpp>

namespace tgraph::detail {

/// The first and last node of each scope. An empty scope has `none`.
struct ScopeSpans {
  Table<Id> first, last;

  constexpr explicit ScopeSpans(const Graph& graph)
      : first(graph.scopes.size(), none), last(graph.scopes.size(), none) {
    for (Id id = 0; id < graph.size(); ++id) {
      for (Id scope = graph[id].scope; scope != none; scope = graph.scopes[scope].parent) {
        if (first[scope] == none) first[scope] = id;
        last[scope] = id;
      }
    }
  }
};

struct Home {
  Id sink = none;      // the node in whose memory this one is made, if any
  int operand = 0;     // which of the sink's operands it is
  bool adds = false;   // whether another operand of the sink has written there before
  bool hosts = false;  // whether an operand is made in this node's memory
  Id over = none;      // the node whose memory it takes over
  Id buffer = none;    // in the arena; `none` for the memory of inputs, weights and gradients
};

class SinkPlacement {
 public:
  constexpr SinkPlacement(const Graph& graph, const ScopeSpans& spans, const InPlace& in_place,
                          const Chains& chains)
      : graph_(graph),
        spans_(spans),
        in_place_(in_place),
        chains_(chains),
        facts_(graph.size()),
        homes_(graph.size()) {
    for (const NodeRecord& node : graph.nodes) {
      for (const Id operand : node.in) ++facts_[operand].users;
    }
    for (const Id result : graph.results) facts_[result].users += 2;
  }

  /// Homes with no buffers yet.
  constexpr Table<Home> run() && {
    for (Id id = 0; id < graph_.size(); ++id) study(id);
    for (Id id = graph_.size() - 1; id >= 0; --id) place_operands(id);
    return std::move(homes_);
  }

 private:
  struct Facts {
    int users = 0;
    bool movable = false;    // whether it can be told where to write
    Id begins = none;        // when it might begin to
    Id viewed = none;        // the node whose memory it shows: itself, unless it is a view
    Id last_read = none;     // of a carry, in one pass
    bool is_stored = false;  // it lies in a stored gradient, which a second pass leaves alone
    bool keeps = false;      // a stack that nothing adds to, so that each window stays as it was written
  };

  [[nodiscard]] constexpr bool is_sink(Id id) const {
    return graph_[id].op->does.hosts && in_place_.over(id) == none && !chains_.has(id);
  }

  /// A view that only permutes or renames, so that its operand can be written through it.
  [[nodiscard]] constexpr bool is_transparent(const NodeRecord& node) const {
    return is_plain_view(node) && node.at.position == none &&
           graph_[node.in[0]].shape.size() == node.shape.size();
  }

  /// Only some kernels can write 16 bits, and no sum may be taken in them.
  [[nodiscard]] constexpr bool stores_alike(const NodeRecord& node, Id operand) const {
    return is_view(node) || graph_[facts_[operand].viewed].dtype == node.dtype;
  }

  /// The operand must have every element of what it would write, and run as often as that is written.
  [[nodiscard]] constexpr bool goes_into(const NodeRecord& node, Id operand) const {
    if (!facts_[operand].movable || facts_[operand].users != 1) return false;
    const NodeRecord& source = graph_[operand];
    // A share is made by just the ranks that have it, and filled on the others.
    const bool has_its_ranks = (source.mesh == node.mesh) != node.attrs.are<Sharing>();
    if (!has_its_ranks || !stores_alike(node, operand)) return false;
    // Passes that run at once make their shares apart, and then add them in order.
    if (leaves_loop(node)) return !sums_passes(node) || !graph_.scopes[node.at.loop].tiles;
    if (is_carry(node)) return source.scope == graph_.scopes[node.scope].parent;
    if (stores_carry(node))
      return !in_place_.is_taken(node.in[0]) && facts_[node.in[0]].last_read < facts_[operand].begins;
    if (source.scope != node.scope) return false;
    return node.at.slides == none ? source.shape.size() == node.shape.size()
                                  : has_whole_windows(node, source);
  }

  /// Those of a piece may reach past the piece of the result.
  [[nodiscard]] constexpr bool has_whole_windows(const NodeRecord& node, const NodeRecord& source) const {
    const auto is_whole = [this](Id dim) { return graph_.dims[dim].parent == none; };
    return std::ranges::all_of(graph_.slides[node.at.slides].along, [&](const Sliding& slide) {
      return is_whole(node.shape[slide.wide]) && is_whole(source.shape[slide.narrow]) &&
             is_whole(source.shape[slide.tap]);
    });
  }

  constexpr void study(Id id) {
    const NodeRecord& node = graph_[id];
    Facts& facts = facts_[id];
    const bool through = is_transparent(node) && goes_into(node, node.in[0]);
    const bool stays = in_place_.over(id) != none || in_place_.is_taken(id) || node.op->updates;
    facts.movable = !stays && (through || node.op->does.accumulates);
    facts.begins = leaves_loop(node) ? spans_.first[node.at.loop] : chains_.time(id);
    facts.viewed = is_view(node) && !ends_carry(node) ? facts_[node.in[0]].viewed : id;
    facts.last_read = id;
    for (const Id operand : node.in) {
      if ((through || is_sink(id)) && goes_into(node, operand)) {
        facts.begins = std::min(facts.begins, facts_[operand].begins);
      }
      const Id viewed = facts_[operand].viewed;
      if (!is_carry(graph_[viewed]) || is_view(node) || stores_carry(node)) continue;
      // An exit reads in each pass, just after its operand; an inner loop reads until it ends.
      const Id time = chains_.time(leaves_loop(node) ? operand : id);
      const Id loop = graph_.child_toward(graph_[viewed].scope, graph_[time].scope);
      facts_[viewed].last_read = std::max(facts_[viewed].last_read, loop == none ? time : spans_.last[loop]);
    }
  }

  constexpr void place_operands(Id id) {
    const NodeRecord& node = graph_[id];
    const Id sink = homes_[id].sink;
    if (!is_sink(id) && !(is_view(node) && sink != none)) return;
    const bool keeps = facts_[id].keeps = stacks_passes(node) && (sink == none || facts_[sink].keeps);
    facts_[id].is_stored = is_gradient(node) || (sink != none && facts_[sink].is_stored);
    const Id again = facts_[id].is_stored || leaves_loop(node) ? none : in_place_.second_pass();
    InlineVector<int, max_operands> placed;
    for (int i = 0; i < node.in.size(); ++i) {
      const Id operand = node.in[i];
      if (facts_[operand].begins < again && again <= id) continue;  // a second pass needs it as it was
      // The operand's other users can read it in its window.
      const bool shared = keeps && facts_[operand].movable && homes_[operand].sink == none &&
                          graph_[operand].mesh == node.mesh && stores_alike(node, operand);
      if (shared || goes_into(node, operand)) placed.push_back(i);
    }
    if (placed.size() == 2) {
      // The earlier one has to be complete before the later one begins to add.
      if (chains_.time(node.in[placed[0]]) > chains_.time(node.in[placed[1]]))
        std::swap(placed[0], placed[1]);
      if (facts_[node.in[placed[1]]].begins <= finish(node.in[placed[0]])) placed.erase(0);
    }
    for (int k = 0; k < placed.size(); ++k) {
      homes_[node.in[placed[k]]] = {.sink = id, .operand = placed[k], .adds = k > 0};
    }
    homes_[id].hosts = !placed.empty();
  }

  /// The node after which the value is complete. An exit does nothing itself.
  [[nodiscard]] constexpr Id finish(Id id) const {
    return leaves_loop(graph_[id]) ? spans_.last[graph_[id].at.loop] : chains_.time(id);
  }

  const Graph& graph_;
  const ScopeSpans& spans_;
  const InPlace& in_place_;
  const Chains& chains_;
  Table<Facts> facts_;
  Table<Home> homes_;
};

}  // namespace tgraph::detail
