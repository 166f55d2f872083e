// Pictures of a bound program: its graph for Graphviz, and its memory over a run as SVG.
#pragma once

#include <tgraph/bind/bound.hpp>
#include <tgraph/bind/program.hpp>

namespace tgraph {
namespace detail {

/// For SVG, and for the labels that Graphviz reads as HTML.
inline std::string xml_text(std::string_view plain) {
  std::string out;
  for (const char letter : plain) {
    const bool is_markup = std::string_view("<>&\"\\").find(letter) != std::string_view::npos;
    out += is_markup ? text("&#", int{letter}, ";")
                     : std::string(1, static_cast<unsigned char>(letter) < ' ' ? ' ' : letter);
  }
  return out;
}

struct NodeKind {
  const char* name;
  const char* color;
};
inline constexpr NodeKind node_kinds[] = {{"forward", "#bcd7f0"},
                                          {"backward", "#cfe8c4"},
                                          {"made again", "#fdf0b3"},
                                          {"collective", "#f7b9a8"},
                                          {"scratch and tiles", "#d9d9d9"}};

inline const char* color_of(const Graph& graph, Id id) {
  const NodeRecord& node = graph[id];
  // The backward pass adds the stacks that keep a forward scan's values.
  if (stacks_passes(node)) return color_of(graph, node.in[0]);
  if (communicates(node)) return node_kinds[3].color;
  if (is_input(node) || is_parameter(node)) return "#ffffff";
  return node_kinds[node.repeats ? 2 : node.site.backward ? 1 : 0].color;
}

/// Views and constants have no box: an edge goes through a view.
inline void add_dot_scope(std::string& out, const Graph& graph, Id scope, Id& id) {
  while (id < graph.size() && graph.encloses(scope, graph[id].scope)) {
    const NodeRecord& node = graph[id];
    if (node.scope != scope) {
      const Id loop = graph.child_toward(scope, node.scope);
      out += text("subgraph cluster_", loop, " {\nlabel=<<b>", xml_text(scope_text(graph, loop)),
                  "</b>> labeljust=l penwidth=2 style=", graph.scopes[loop].chunk == 0 ? "rounded" : "dashed",
                  "\n");
      add_dot_scope(out, graph, loop, id);
      out += "}\n";
      continue;
    }
    if (!node.attrs.are<Literal>() && !is_view(node)) {
      out += text("n", id, " [label=<<b>%", id, " ",
                  xml_text(text(node.op->name, attribute_text(graph, node))), "</b><br/>",
                  xml_text(result_text(graph, node)), "> fillcolor=\"", color_of(graph, id), "\"]\n");
    }
    ++id;
  }
}

inline std::string dot_of(const Graph& graph) {
  std::string out =
      "digraph {\nnewrank=true fontname=sans\nnode [shape=box style=\"filled,rounded\" fontname=sans "
      "fontsize=10]\n";
  Id next = 0;
  add_dot_scope(out, graph, top_scope, next);
  const auto add_edge = [&](Id from, const std::string& to) {
    from = owner_of(graph, from);
    if (!graph[from].attrs.are<Literal>()) out += text("n", from, " -> ", to, "\n");
  };
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_view(graph[id])) continue;
    for (const Id operand : graph[id].in) add_edge(operand, text("n", id));
  }
  for (int number = 0; number < graph.results.size(); ++number) {
    out += text("r", number, " [label=\"result ", number, "\" shape=plain style=\"\"]\n");
    add_edge(graph.results[number], text("r", number));
  }
  return out + "}\n";
}

/// Each block of the arena is a rectangle: its life along the nodes, by its addresses.
inline std::string memory_svg_of(const Lowered& lowered, const Plan& plan) {
  constexpr double left = 80, top = 60, width = 1000, height = 400;
  const Graph& graph = lowered.graph();
  Table<Block> blocks = lowered.blocks();
  const Index arena = std::max<Index>(lay_out(blocks), 1);
  const auto x = [&](Id node) { return left + width * node / graph.size(); };
  const auto y = [&](Index bytes) {
    return top + height * (1 - static_cast<double>(bytes) / static_cast<double>(arena));
  };
  std::ostringstream out;
  out.imbue(std::locale::classic());
  const auto write = [&](double at, double line, const char* anchor, const std::string& words) {
    out << "<text x='" << at << "' y='" << line << "' text-anchor='" << anchor << "'>" << xml_text(words)
        << "</text>\n";
  };
  const auto box = [&](double from, double up, double to, double down, const char* color,
                       const std::string& title) {
    out << "<rect x='" << from << "' y='" << up << "' width='" << to - from << "' height='" << down - up
        << "' fill='" << color << "' stroke='#666' stroke-width='0.3'><title>" << xml_text(title)
        << "</title></rect>\n";
  };
  out << "<svg xmlns='http://www.w3.org/2000/svg' width='1100' height='540' font-family='sans-serif' "
         "font-size='12'>\n"
         "<rect width='100%' height='100%' fill='white'/>\n";
  write(left, 22, "start",
        text("An arena of ", bytes_text(arena), " (unchunked ", bytes_text(plan.unchunked_activation_bytes),
             "). The line is what is alive, which peaks at ", node_text(graph, lowered.peak_node()), "."));
  for (double at = left; const auto& [name, color] : node_kinds) {
    box(at, 34, at + 12, 46, color, name);
    write(at + 17, 44, "start", name);
    at += 120;
  }
  for (Id b = 0; b < blocks.size(); ++b) {
    const Block& block = blocks[b];
    if (block.bytes == 0 || block.room != none) continue;
    const Id owner = b < lowered.storage().buffers().size() ? lowered.storage().buffers()[b].owner : none;
    box(x(block.first), y(block.offset + block.bytes), x(block.last + 1), y(block.offset),
        owner == none ? node_kinds[4].color : color_of(graph, owner),
        text(bytes_text(block.bytes), ": ", node_text(graph, owner == none ? block.first : owner)));
  }
  const Table<Index> live = live_bytes(blocks, graph.size());
  out << "<path fill='none' stroke='black' d='M" << left << ' ' << y(0);
  for (Id id = 0; id < graph.size(); ++id) out << 'V' << y(live[id]) << 'H' << x(id + 1);
  out << "'/>\n";
  for (const Id loop : real_loops(lowered)) {
    const ScopeSpans& spans = lowered.storage().spans();
    if (!graph.scopes[loop].tiles)
      box(x(spans.first[loop]), y(0) + 22, x(spans.last[loop] + 1), y(0) + 30, "#00000030",
          loop_text(lowered, loop));
  }
  for (int tick = 0; tick <= 4; ++tick) {
    write(left - 6, y(arena * tick / 4) + 4, "end", bytes_text(arena * tick / 4));
    write(x(graph.size() * tick / 4), y(0) + 15, "middle", text(graph.size() * tick / 4));
  }
  write(left + width / 2, y(0) + 52, "middle",
        "Nodes in their order. A loop's body is there once, and the bars are chunk loops.");
  return out.str() + "</svg>\n";
}

}  // namespace detail

/// The graph as it runs, with its placements, collectives and loops. Render it with `dot -Tsvg`.
template <auto Model, bool Trains>
std::string to_dot(const detail::BoundModel<Model, Trains>& program) {
  return detail::dot_of(detail::BoundAccess::of(program).graph());
}

/// The arena of the fullest rank, over one run.
template <auto Model, bool Trains>
std::string memory_svg(const detail::BoundModel<Model, Trains>& program) {
  return detail::memory_svg_of(detail::as_bound(detail::BoundAccess::of(program)).lowered(), program.plan());
}

}  // namespace tgraph
