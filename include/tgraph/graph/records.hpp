// The flat graph: plain records that refer to each other by index. Every pass is a function over these,
// and runs in constant evaluation and at run time alike.
#pragma once

#include <tgraph/core/dim.hpp>
#include <tgraph/core/nest.hpp>
#include <tgraph/core/random.hpp>
#include <tgraph/core/small_vector.hpp>
#include <tgraph/graph/attributes.hpp>
#include <tgraph/graph/obstacle.hpp>
#include <tgraph/graph/slide.hpp>
#include <tgraph/graph/table.hpp>
#include <vector>

namespace tgraph::detail {

inline constexpr int max_axes = 6;  // of all the meshes of a model together

/// One mark for each node.
using Marks = Table<char>;

/// Dimensions, in storage order.
using Shape = InlineVector<Id, max_rank>;

/// How a dimension is cut: in space, over a mesh axis, or in time, over the passes of a loop.
struct Cut {
  int axis = none;
  Id loop = none;
  friend constexpr bool operator==(Cut, Cut) = default;
};

struct DimRecord {
  std::string_view name;
  std::uint64_t key = 0;
  Id extent = none;   // the dimension that holds the global size: itself, unless an alias or a piece
  Index fixed = 0;    // the static size, or 0
  Id leading = none;  // of a merged extent: its first factor, whose boundaries it inherits
  Id parent = none;   // of a piece: the dimension that `cut` cuts
  Cut cut = {};
  Id local_of = none;  // of a local dimension: the shard whose size it has
  int mesh = none;     // and the ranks that have one
  // A halo is a piece that overlaps its neighbours: all of its parent that the piece `serves` reaches.
  Id serves = none;
  Reach reach = {};
};

/// What the ops require of sizes. Bind derives the sizes not given, and checks the rest.
struct Relation {
  enum class Kind : std::uint8_t { product, sum, within, piece, windows, steps, spread };
  Kind kind = Kind::product;
  Id whole = none;
  Shape parts;
  Index margin = 0;  // within: margin + the sum of the parts <= whole
  Index pieces = 0;  // piece: the one part is piece number `margin` of this many
  // windows: the one part counts those of `margin` indices, a stride apart, in the whole and its padding
  // steps: margin + stride * (the one part - 1) <= whole. spread: the two are equal
  Index stride = 0, padding = 0;
  friend constexpr bool operator==(const Relation&, const Relation&) = default;
};

/// The top level, or the body of a loop. Every node lies in one.
struct Scope {
  Id parent = none;
  Id dim = none;          // what the loop runs over
  Index chunk = 0;        // grains of `dim` in one pass; 0 for a scan, which takes one index
  bool reverse = false;   // from the last index down
  Id forward = none;      // of a backward scan: the scan whose gradient it is
  bool by_hand = false;   // a chunk loop whose size the planner leaves alone
  bool tiles = false;     // a chunk loop whose passes run at once, each on one worker
  bool can_wait = false;  // a scan that makes only weights' gradients, for which no other stage waits
};
inline constexpr Id top_scope = 0;

/// Where a window starts along its dimension: the sum of the terms that are set.
struct Start {
  Index constant = 0;
  Id after = none;   // the size of this dimension
  Id scan = none;    // the current index of this scan
  Id piece = none;   // the offset of this piece in its parent,
  Id within = none;  // or in this other piece
  friend constexpr bool operator==(const Start&, const Start&) = default;
};

/// An int for each mesh axis.
struct PerAxis {
  int of[max_axes] = {none, none, none, none, none, none};
  constexpr int& operator[](int axis) { return of[axis]; }
  constexpr int operator[](int axis) const { return of[axis]; }
  friend constexpr bool operator==(const PerAxis&, const PerAxis&) = default;
};

/// Mesh 0 holds every rank. A sub-mesh has the axes of its root, some of them fixed at one coordinate.
struct MeshRecord {
  int root = 0;
  InlineVector<int, max_axes> axes;
  PerAxis fixed = {};
  PerAxis required = {};  // of a root: the sizes that the model counts on

  [[nodiscard]] constexpr bool spans(int axis) const { return axes.contains(axis) && fixed[axis] == none; }
};

/// How a tensor is distributed.
struct Dist {
  int mesh = none;       // `none` for what every rank can make by itself
  PerAxis sharded = {};  // the position that each axis cuts; the earlier of two axes makes the outer cut
  Reduction partial[max_axes] = {};  // the last axis combines first
  friend constexpr bool operator==(const Dist&, const Dist&) = default;
};

/// Where in its tensors a node acts. Passes that move or cut nodes keep this right, whatever the op.
struct Indexing {
  int position = none;  // of the dimension that the op acts on
  Start start = {};     // of its window there
  int slides = none;    // the windows between the operand and the result
  Id loop = none;       // that its operand leaves
  friend constexpr bool operator==(const Indexing&, const Indexing&) = default;
};

// Attributes that several ops have, and that passes know them by. The others stand beside their ops.

/// Which input, parameter, result or random stream.
struct Numbered {
  int index = none;
};

/// Of a constant. It is a number, unless one of the last three is set.
struct Literal {
  double value = 0;
  i64 integer = 0;  // if it is not floating: all its bits, where `value` may be rounded
  int setting = none;
  Id size_of_dim = none;
  int size_of_axis = none;
};

/// Of an annotation.
struct Placing {
  int from = none;         // the Dist that the operand has to have
  int to = none;           // that of the result
  int axis = none;         // between a mesh and its sub-mesh
  int setting = none;      // if that is 0, it does not count
  int of_gradient = none;  // the Dist of a local value's gradient
  bool varies = false;     // whether the result is a local value that differs from rank to rank
};

/// Of an op that communicates.
struct Movement {
  int axis = none;
  Reduction reduction = Reduction::none;
  int from = none, to = none;  // Dists, unless it is an all-reduce
  int parameter = none;        // that it fills in place
};

/// Of a bucket of gradients, its norm and its update. Before fusion they have no group.
struct InGroup {
  int group = none;
  unsigned shards = 0;  // of a norm: a bit for each axis that cuts the gradients which it sums
};

/// Of an op that applies dropout itself.
struct Dropping {
  int rate = none;      // a setting
  unsigned addend = 0;  // a bit for each factor of an operand that is added before that
};

struct Labelled {
  int label = none;
};

/// Of the view through which a value leaves a `chunked` call.
struct RegionExit {
  Id dim = none;
};

/// Where in the model a node comes from.
struct Site {
  const char* file = "";
  unsigned line = 0;
  Id region = none;  // the innermost `chunked` call around it
  bool backward = false;
};

struct OpInfo;

using Operands = SmallVector<Id, 6>;

struct NodeRecord {
  const OpInfo* op = nullptr;
  DType dtype = DType::f32;
  Shape shape;
  Operands in;
  Attributes attrs;
  Id scope = top_scope;
  Site site;
  Indexing at = {};
  Reduction partial[max_axes] = {};  // for each mesh axis: how the ranks' shares make the value
  int mesh = none;                   // whose ranks run it
  DType precision = DType::f32;      // to which its kernel may round what it multiplies or keeps
  bool repeats = false;              // makes again a value that another node made before

  /// Of one whose attributes are `Numbered`, or that fills a parameter.
  [[nodiscard]] constexpr int index() const {
    return attrs.are<Movement>() ? attrs.as<Movement>().parameter : attrs.as<Numbered>().index;
  }
};

/// A member's name, after those of the structs around it.
using Path = InlineVector<std::string_view, 8>;

/// How a parameter is quantized. Its blocks run along the dimensions at [first, end), as if those were one.
struct Quantization {
  DType format = DType::f32;  // if it is not
  std::int8_t first = 0, end = 0;
  friend constexpr bool operator==(Quantization, Quantization) = default;
};

/// Which stages of a pipeline have a value.
enum class Residence : std::uint8_t {
  all,
  first,
  last,
  layers,  // each has that of its own layers
  shares,  // each has a share of a sum
};

/// An input or a parameter.
struct Argument {
  DType dtype = DType::f32;
  Shape shape;
  Path path = {};
  InlineVector<std::uint64_t, max_rank> stacks = {};  // a key for each Stacked member around a parameter
  int group = none;                                   // of a trained parameter: the sweep that updates it
  int dist = none;                                    // from the annotation that marks it
  int gradient_dist = none;                           // where it differs from `dist`
  int state_dist = none;                              // of its master and its optimizer state, likewise
  int rule = 0;                                       // which of the optimizer's
  unsigned shards = 0;  // of a trained parameter: a bit for each axis that cuts its gradient
  // Of a statistic, and of an input that is state: the node of its next value while the model is recorded,
  // and then the number of that result.
  Id assigned = none;
  bool is_wide = false;      // stays in f32 under 16-bit storage, as statistics do
  bool is_adapter = false;   // a factor that LoRA has added
  bool is_given_up = false;  // an input that the run may write over
  Quantization quantized = {};
  bool is_early = false;  // is updated during the backward pass, and has no stored gradient
  Residence residence = Residence::all;
};

/// Outside a trainer, the choice with this number takes a value that comes from this parameter.
struct ChoiceSource {
  int choice = none;
  int parameter = none;
};

struct SettingRecord {
  std::string_view name;  // empty for a literal
  double value = 0;
  double given = value;  // by the model, whatever the launch makes of it
  bool is_rate = false;  // must lie in [0, 1)
};

/// A region that the model marks with `chunked`, or the gradient of one.
struct ForcedRegion {
  Id dim = none;
  int chunk = none;  // a setting
  Id parent = none;
  bool is_gradient = false;
  // Why it cannot be a loop, and the op and line at fault.
  Obstacle obstacle = Obstacle::none;
  std::string_view op = "";
  unsigned line = 0;
};

/// A mistake in sharding, and the op and line at fault.
struct ShardingFault {
  enum class Kind : std::uint8_t { none, mixed_meshes, partial_read, unasked_collective, local_escapes };
  Kind kind = Kind::none;
  std::string_view op = "";
  unsigned line = 0;
};

/// When a training step runs its early updates, if it has any.
enum class Early : std::uint8_t { never, in_second_pass, at_once };

/// A cut of the layers along a mesh axis. Unlike a shard's, its pieces may have any sizes.
struct PipelineRecord {
  int axis = none;
  Id dim = none;
  Table<Index> layers = {};  // of each stage
  Index micro_batches = 0;   // that the launch asks for, if any
  Id loop = none;            // the chunk loop whose passes they are

  /// The layers of a stage, of those in `all`.
  [[nodiscard]] constexpr Range piece(Range all, Index stage) const {
    for (int before = 0; before < stage; ++before) all.offset += layers[before];
    return {layers[static_cast<int>(stage)], all.offset, all.global};
  }
};

struct Graph {
  Table<NodeRecord> nodes;  // after `tidy`: operands first, and each loop's body contiguous
  Table<DimRecord> dims;
  Table<Relation> relations;
  Table<Scope> scopes = Table<Scope>(1);
  Table<Argument> inputs;
  Table<Argument> parameters;
  Table<SettingRecord> settings;
  Table<std::string_view> axes;
  Table<MeshRecord> meshes;
  Table<Dist> dists;
  Table<Slides> slides;
  Table<std::string_view> labels;
  Table<ForcedRegion> regions;
  Table<int> attributes;  // of custom ops: the setting that holds each
  Table<ChoiceSource> choice_sources;
  Table<Id> results;
  int label_count = none;  // the result that is 0 for a batch with nothing to learn from
  bool is_eager = false;   // its tensors exist, so their pieces can no longer change
  bool strict = false;     // whether a collective that the model did not ask for is a fault
  ShardingFault fault;
  Early early = Early::never;
  PipelineRecord pipeline;
  int overlapped_axis = none;  // along which gradients are reduced during the backward pass
  bool prefetches = false;     // whether a scan gathers the next layer's weights during this one's pass

  constexpr NodeRecord& operator[](Id id) { return nodes[id]; }
  constexpr const NodeRecord& operator[](Id id) const { return nodes[id]; }
  [[nodiscard]] constexpr int size() const { return nodes.size(); }

  /// The dimension that `spec` names, added on first use.
  constexpr Id dim(const DimSpec& spec) {
    const Id extent = intern(spec.extent_name, spec.extent_key, none, spec.fixed);
    return spec.key == spec.extent_key ? extent : intern(spec.name, spec.key, extent, spec.fixed);
  }

  /// The piece that `cut` makes of `parent`, or the halo that `serves` another. It is added on first use.
  constexpr Id piece(Id parent, Cut cut, Id serves = none, const Reach& reach = {}) {
    for (Id id = dims.size() - 1; id > parent; --id) {
      const DimRecord& dim = dims[id];
      if (dim.parent == parent && dim.cut == cut && dim.serves == serves && dim.reach == reach) return id;
    }
    return dims.add({.name = dims[parent].name,
                     .extent = dims[parent].extent,
                     .parent = parent,
                     .cut = cut,
                     .serves = serves,
                     .reach = reach});
  }

  /// A dimension with `more` indices than `of`, which no type names. One tensor may have one in each `slot`.
  constexpr Id grown(Id of, Index more, int slot) {
    constexpr std::string_view names[max_slides] = {"(padded 1)", "(padded 2)", "(padded 3)"};
    const Id extent = dims[of].extent;
    const std::uint64_t key =
        random_bits(dims[extent].key, static_cast<std::uint64_t>(more * max_slides + slot));
    const Id id = intern(names[slot], key, none, 0);
    relations.intern({Relation::Kind::sum, id, {extent}, more});
    return id;
  }

  /// Whether two dimensions always have the same grains at hand.
  [[nodiscard]] constexpr bool are_alike(Id a, Id b) const {
    if (a == b || a == none || b == none) return a == b;
    return grain(a) == grain(b) && dims[a].cut == dims[b].cut && dims[a].reach == dims[b].reach &&
           are_alike(dims[a].parent, dims[b].parent) && are_alike(dims[a].serves, dims[b].serves);
  }

  /// The extent in whose elements `dim` is cut: a merged dimension breaks only where its leading factor does.
  [[nodiscard]] constexpr Id grain(Id dim) const {
    Id extent = dims[dim].extent;
    while (dims[extent].leading != none) extent = dims[extent].leading;
    return extent;
  }

  /// The dimension that the model named, of which `dim` is a shard or a chunk.
  [[nodiscard]] constexpr Id named(Id dim) const {
    while (dims[dim].parent != none) dim = dims[dim].parent;
    return dim;
  }

  /// Whether `inner` is `outer` or lies inside it.
  [[nodiscard]] constexpr bool encloses(Id outer, Id inner) const {
    while (inner != none && inner != outer) inner = scopes[inner].parent;
    return inner == outer;
  }

  /// Whether `scope` is a scan over the layers of one stage. Its carries come from a neighbouring stage, and
  /// go on to the other one.
  [[nodiscard]] constexpr bool is_staged(Id scope) const {
    return pipeline.axis != none && scope != top_scope && scopes[scope].chunk == 0 &&
           dims[scopes[scope].dim].cut.axis == pipeline.axis;
  }

  /// The tile loop that is `scope` or holds it, or `none`.
  [[nodiscard]] constexpr Id tile_loop(Id scope) const {
    while (scope != none && !scopes[scope].tiles) scope = scopes[scope].parent;
    return scope;
  }

  /// The loop directly inside `outer` that holds `inner`, or `none`.
  [[nodiscard]] constexpr Id child_toward(Id outer, Id inner) const {
    while (inner != none && scopes[inner].parent != outer) inner = scopes[inner].parent;
    return inner;
  }

 private:
  constexpr Id intern(std::string_view name, std::uint64_t key, Id extent, Index fixed) {
    for (Id id = 0; id < dims.size(); ++id) {
      if (dims[id].key != key) continue;
      if (dims[id].fixed != fixed || dims[id].extent != (extent == none ? id : extent)) {
        fail("tgraph: two dimensions with different extents share the name ", name, ".");
      }
      return id;
    }
    return dims.add(
        {.name = name, .key = key, .extent = extent == none ? dims.size() : extent, .fixed = fixed});
  }
};

}  // namespace tgraph::detail
