// A plan in figures and in words.
#pragma once

#include <map>
#include <set>
#include <tgraph/bind/plan.hpp>
#include <tgraph/plan/planner.hpp>
#include <tgraph/shard/collectives.hpp>
#include <tgraph/shard/mesh_choice.hpp>
#include <tgraph/tensor/options.hpp>

namespace tgraph::detail {

/// `seq by 128 of 1024`, in the units in which the loop cuts.
inline std::string loop_text(const Lowered& plan, Id loop) {
  const Graph& graph = plan.graph();
  return text(graph.dims[graph.grain(graph.scopes[loop].dim)].name, " by ", plan.chunk(loop), " of ",
              plan.grains(loop));
}

/// The loops that run more than once.
inline std::vector<Id> real_loops(const Lowered& plan) {
  std::vector<Id> loops = plan.loops();
  std::erase_if(loops, [&](Id loop) { return plan.chunk(loop) >= plan.grains(loop); });
  return loops;
}

inline bool is_made_again(const NodeRecord& node) { return node.repeats && has_kernel(node); }

/// `1.24 s` or `3.1 ms`
inline std::string seconds_text(double seconds) {
  const double shown = seconds < 1 ? 1000 * seconds : seconds;
  const char* const unit = seconds < 1 ? " ms" : " s";
  return shown < 100 ? text(std::setprecision(3), shown, unit) : text(std::llround(shown), unit);
}

/// `pp=2,dp=4 (layers 9+3, 8 micro-batches, ZeRO 1 along dp)`, with the outermost axis first.
inline std::string launch_text(const Lowered& plan, const MeshShape& shape) {
  const Graph& graph = plan.graph();
  std::string axes, more;
  for (int k = 0; !graph.meshes.empty() && k < graph.meshes[0].axes.size(); ++k) {
    const int axis = graph.meshes[0].axes[k];
    if (const Index size = plan.target().mesh.size[axis]; size > 1)
      axes += text(axes.empty() ? "" : ",", graph.axes[axis], "=", size);
  }
  for (const Index layers : graph.pipeline.layers) more += text(more.empty() ? "layers " : "+", layers);
  if (graph.pipeline.axis != none)
    more += graph.pipeline.loop == none
                ? ", one stage at a time"
                : text(", ", plan.ranges().passes(graph, graph.pipeline.loop), " micro-batches");
  if (const auto& choice = MeshAccess::choice(shape); choice && choice->zero > 0)
    more += text(more.empty() ? "" : ", ", "ZeRO ", choice->zero, " along ", choice->zero_axis);
  return text(axes.empty() ? "one rank" : axes, more.empty() ? "" : text(" (", more, ")"));
}

inline void describe_mesh(Plan& plan, const Lowered& lowered, const Options& options) {
  const PipelineRecord& pipeline = lowered.graph().pipeline;
  plan.mesh = pipeline.axis == none
                  ? options.mesh
                  : options.mesh.with_stages({pipeline.layers.begin(), pipeline.layers.end()});
  plan.micro_batches = pipeline.loop == none ? 1 : lowered.ranges().passes(lowered.graph(), pipeline.loop);
  if (const auto& choice = MeshAccess::choice(options.mesh)) plan.search = choice->report;
}

inline std::string summary_of(const Plan& plan, const Lowered& lowered) {
  std::string out;
  if (lowered.graph().pipeline.axis != none || !plan.search.empty())
    out = text("mesh: ", launch_text(lowered, plan.mesh), "\npredicted: ", seconds_text(plan.seconds),
               " and ", bytes_text(plan.total_bytes), " a rank\n");
  out += text("activations: ", bytes_text(plan.activation_bytes), " (unchunked ",
              bytes_text(plan.unchunked_activation_bytes), "); state: ", bytes_text(plan.state_bytes), "\n");
  std::string loops;
  for (const Id loop : real_loops(lowered)) {
    if (!lowered.graph().scopes[loop].tiles && loop != lowered.graph().pipeline.loop)
      loops += text(loops.empty() ? "" : ", ", loop_text(lowered, loop));
  }
  if (!loops.empty()) out += text("chunk loops: ", loops, "\n");
  if (plan.updates_early)
    out += text("updates: during the backward pass, ",
                lowered.graph().early == Early::at_once ? "in one pass" : "after a pass for the norm", "\n");
  if (plan.extra_work >= 0.005) out += text("extra work: about ", std::lround(100 * plan.extra_work), "%\n");
  std::map<std::string, std::pair<int, Index>> kinds;
  for (const Collective& collective : plan.collectives) {
    auto& [count, bytes] =
        kinds[text(collective.kind, collective.axis.empty() ? "" : " over ", collective.axis)];
    ++count;
    bytes += collective.bytes;
  }
  for (const auto& [kind, total] : kinds)
    out += text(kind, ": ", bytes_text(total.second), " a step, in ", total.first, " places\n");
  return out;
}

/// Says where the bytes of the `smallest` plan go, and what rounding would reach.
[[noreturn]] inline void refuse_total(Index limit, const Plan& smallest) {
  std::string message =
      text("tgraph::bind: a total_budget of ", bytes_text(limit),
           " is too small. The least that the planner finds is ", bytes_text(smallest.total_bytes), " (",
           smallest.total_bytes, " bytes): weights ", bytes_text(smallest.weight_bytes), ", gradients ",
           bytes_text(smallest.gradient_bytes), ", optimizer ", bytes_text(smallest.optimizer_bytes),
           ", activations ", bytes_text(smallest.total_bytes - smallest.state_bytes), ".");
  for (const Rounding& way : smallest.roundings) {
    message += text(" With dtype ", name_of(way.dtype), way.adamw8 ? " and AdamW8" : "",
                    way.weights == DType::f32 ? "" : text(" and weights ", name_of(way.weights)), ": ",
                    bytes_text(way.least_bytes), ".");
  }
  throw OverBudget(message, limit, smallest.total_bytes);
}

/// `model.hpp:37-41, layers.hpp:9`: the lines of the kernels in [first, last] that `counts` accepts.
inline std::string lines_text(const Graph& graph, Id first, Id last, const auto& counts) {
  std::map<std::string_view, std::set<unsigned>> files;
  for (Id id = first; id <= last; ++id) {
    const Site site = graph[id].site;
    if (site.line != 0 && counts(graph[id])) files[file_of(site)].insert(site.line);
  }
  std::string out;
  for (const auto& [file, lines] : files) {
    out += text(out.empty() ? "" : ", ", file);
    for (const unsigned line : lines) {
      if (!lines.contains(line - 1)) out += text(line == *lines.begin() ? ":" : ",", line);
      if (lines.contains(line - 1) && !lines.contains(line + 1)) out += text("-", line);
    }
  }
  return out;
}

inline std::string explanation_of(const Plan& plan, const Lowered& before, const Lowered& after) {
  const auto peak_text = [](const Lowered& of) {
    return text(bytes_text(of.peak_bytes()), " at ", node_text(of.graph(), of.peak_node()));
  };
  const Graph& graph = after.graph();
  const ScopeSpans& spans = after.storage().spans();
  std::string out = text("peak before: ", peak_text(before), "\npeak after:  ", peak_text(after),
                         ", in an arena of ", bytes_text(plan.activation_bytes), "\n");
  const std::vector<Id> loops = real_loops(after);
  for (const Id loop : loops) {
    const auto depth = std::ranges::count_if(loops, [&](Id outer) { return graph.encloses(outer, loop); });
    out += text(std::string(2 * static_cast<std::size_t>(depth - 1), ' '),
                graph.scopes[loop].tiles      ? "tiles of "
                : loop == graph.pipeline.loop ? "micro-batches of "
                                              : "loop over ",
                loop_text(after, loop), ", ", after.ranges().passes(graph, loop), " passes",
                graph.scopes[loop].by_hand && loop != graph.pipeline.loop ? ", by hand" : "", ": nodes ",
                spans.first[loop], "-", spans.last[loop], " (",
                lines_text(graph, spans.first[loop], spans.last[loop],
                           [](const NodeRecord& node) { return has_kernel(node) && !node.repeats; }),
                ")\n");
  }
  std::string chains;
  for (const Chain& chain : after.storage().chains().all())
    chains += text(chains.empty() ? "" : ", ", chain.start(), "-", chain.last);
  if (!chains.empty()) out += text("chains: nodes ", chains, "\n");
  if (const auto again = std::ranges::count_if(graph.nodes, is_made_again); again > 0) {
    out += text("made again: ", again, " values (", lines_text(graph, 0, graph.size() - 1, is_made_again),
                ")\n");
  }
  if (graph.overlapped_axis != none)
    out += text("gradients: reduced over ", graph.axes[graph.overlapped_axis], " during the backward pass\n");
  if (std::ranges::any_of(graph.scopes, &Scope::can_wait))
    out += "gradients of weights: made while a stage would wait\n";
  if (graph.prefetches) out += "weights: gathered a layer ahead\n";
  return out + text("estimated extra work: ", std::lround(100 * plan.extra_work), "%\n") + plan.search;
}

}  // namespace tgraph::detail
