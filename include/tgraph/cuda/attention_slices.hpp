// From an attention problem to calls of cuDNN. Each takes a slice of the batch, as large as the scratch
// allows. A tensor that cuDNN cannot use where it lies is staged: it has a dense 16-bit copy of the slice.
#pragma once

#include <tgraph/core/attention.hpp>
#include <tgraph/cuda/fused_attention.hpp>
#include <tgraph/cuda/thread.hpp>
#include <tgraph/graph/table.hpp>

namespace tgraph::detail::cuda {

/// Turns a mask into what cuDNN adds to the scores.
struct MaskAsBias {
  Index sizes[4], from[4], to[4];  // batch, head, query, key
  const bool* mask;
  void* bias;
  DType type;

  [[nodiscard]] Index count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

  TGRAPH_HOST_DEVICE void operator()(Index point) const {
    Index in = 0, out = 0;
    for (int d = 3; d >= 0; point /= sizes[d--]) {
      in += point % sizes[d] * from[d];
      out += point % sizes[d] * to[d];
    }
    store<f32>(bias, type, out, mask[in] ? 0 : -std::numeric_limits<f32>::infinity(), false);
  }
};

class AttentionSlices {
 public:
  /// Whether cuDNN could have a plan. Its dropout would not draw the CPU's masks.
  static bool suit(const AttentionProblem& p) {
    return p.rate == 0 && p.items > 0 && p.queries.size > 0 && p.keys > 0 && p.features > 0 && p.values > 0 &&
           p.features % vector == 0 && p.values % vector == 0;
  }

  AttentionSlices(const AttentionProblem& problem, bool is_forward, DType type)
      : p_(problem), tensors_{p_.q, p_.k, p_.v, p_.mask} {
    const Index seen = p_.queries.offset + p_.queries.size;
    const bool is_causal = p_.visible == Visible::causal && seen <= p_.keys;
    form_ = {.type = type,
             .queries = p_.queries.size,
             .keys = is_causal ? seen : p_.keys,
             .features = p_.features,
             .values = p_.values,
             .is_causal = is_causal,
             .has_bias = !is_causal && p_.visible != Visible::all,
             .is_backward = !is_forward};
    if (is_forward) {
      tensors_[Port::out] = p_.results[0];
    } else {
      tensors_[Port::grad] = p_.grad;
      std::ranges::copy(p_.results, tensors_ + Port::dq);
    }
    choose_loops();
    for_each_port([&](Port port) { is_staged_[port] = tensors_[port].stored != type || !lies_well(port); });
  }

  /// Enough for all of the batch at once, up to a limit, if only types call for copies; and for a few slices
  /// if strides do.
  static Index scratch_bytes(AttentionProblem p, bool is_forward, DType type) {
    constexpr Index limit = Index{256} << 20, few = 8;
    p.queries.offset = std::max<Index>(0, p.keys - p.queries.size);  // the chunk that sees most
    AttentionSlices usual(p, is_forward, type), worst = usual;
    usual.for_each_port([&](Port port) {
      usual.is_staged_[port] = usual.tensors_[port].stored != type;
      worst.is_staged_[port] = true;
    });
    const Index batch = usual.size_of_loop(0), heads = usual.size_of_loop(1);
    return std::max({std::min(usual.bytes(batch, heads), limit),
                     std::min(worst.bytes(batch, heads), limit) / few, worst.bytes(1, 1)});
  }

  /// False if cuDNN has no plan. Some of the results may have been written then.
  template <class Queue>
  bool run(Queue& queue, std::byte* scratch, Index scratch_bytes) const {
    // In these cases cuDNN's gradients are NaN on sm_90 if all of a query's scores are below -88.
    const bool overflows = form_.queries == 1 || (form_.has_bias && form_.keys % 128 == 64);
    if (overflows || form_.keys == 1 || bytes(1, 1) > scratch_bytes) return false;
    const auto largest = [](Index whole, const auto& fits) {
      Index parts = 1;
      while (!fits(ceil_div(whole, parts))) ++parts;
      return ceil_div(whole, parts);
    };
    const Index heads = largest(size_of_loop(1), [&](Index size) { return bytes(1, size) <= scratch_bytes; });
    const Index batch =
        largest(size_of_loop(0), [&](Index size) { return bytes(size, heads) <= scratch_bytes; });
    scratch += -reinterpret_cast<std::intptr_t>(scratch) & (FusedAttention::alignment - 1);
    for (Index item = 0; item < p_.items; ++item) {
      const Index b = index_in_loop(0, item), h = index_in_loop(1, item);
      if (b % batch == 0 && h % heads == 0 &&
          !run_slice(queue, item, std::min(batch, size_of_loop(0) - b), std::min(heads, size_of_loop(1) - h),
                     scratch))
        return false;
    }
    for (const Port port : {Port::dk, Port::dv}) {
      if (tensors_[port].data != nullptr && form_.keys < p_.keys)
        queue.fill(unseen_rows(port), DType::f32, 0.0);
    }
    return true;
  }

 private:
  using Port = FusedAttention::Port;
  using Strides = FusedAttention::Strides;
  static constexpr Index vector = 8;  // 16 bytes

  /// cuDNN's batch and heads are the two longest loops. The host runs through the others. One whose
  /// queries share their keys counts for less, since those would be staged.
  void choose_loops() {
    const auto worth = [&](int f) { return f == none ? 1 : p_.batch[f].size / (p_.k.batch[f] == 0 ? 4 : 1); };
    for (int f = 0; f < p_.batch_rank; ++f) {
      const int shorter = worth(loops_[0]) < worth(loops_[1]) ? 0 : 1;
      if (worth(f) <= worth(loops_[shorter])) continue;
      loops_[0] = loops_[1 - shorter];
      loops_[1] = f;
    }
  }

  [[nodiscard]] Index size_of_loop(int loop) const {
    return loops_[loop] == none ? 1 : p_.batch[loops_[loop]].size;
  }

  [[nodiscard]] Index index_in_loop(int loop, Index item) const {
    for (int f = p_.batch_rank - 1; f > loops_[loop]; --f) item /= p_.batch[f].size;
    return item % size_of_loop(loop);
  }

  void for_each_port(const auto& visit) const {
    for (int port = 0; port <= (form_.is_backward ? Port::dv : Port::out); ++port) {
      if (port != Port::bias || form_.has_bias) visit(static_cast<Port>(port));
    }
  }

  [[nodiscard]] Strides strides_of(Port port) const {
    const AttentionTensor& tensor = tensors_[port];
    const auto along = [&](int loop) { return loops_[loop] == none ? 0 : tensor.batch[loops_[loop]]; };
    return {along(0), along(1), tensor.row};
  }

  [[nodiscard]] bool lies_well(Port port) const {
    const AttentionTensor& tensor = tensors_[port];
    for (int f = 0; f < p_.batch_rank; ++f) {
      const bool repeats = tensor.batch[f] == 0 && (f == loops_[0] || f == loops_[1]);
      if (p_.batch[f].size > 1 && (tensor.batch[f] < 0 || tensor.batch[f] % vector != 0 || repeats))
        return false;
    }
    return tensor.data != nullptr && reinterpret_cast<std::intptr_t>(tensor.data) % (2 * vector) == 0 &&
           tensor.column == 1 && tensor.row % vector == 0 && tensor.row >= form_.columns(port);
  }

  /// Of a staged slice. The bias repeats where the mask does.
  [[nodiscard]] std::array<Index, 4> staged_sizes(Port port, Index batch, Index heads) const {
    const Strides strides = strides_of(port);
    const auto kept = [&](Index size, Index stride) { return port == Port::bias && stride == 0 ? 1 : size; };
    return {kept(batch, strides.batch), kept(heads, strides.head), kept(form_.rows(port), strides.row),
            form_.columns(port)};
  }

  [[nodiscard]] Index staged_bytes(Port port, Index batch, Index heads) const {
    const auto sizes = staged_sizes(port, batch, heads);
    const Index count = sizes[0] * sizes[1] * sizes[2] * round_up(sizes[3], vector);
    return is_staged_[port] ? round_up(2 * count, FusedAttention::alignment) : 0;
  }

  [[nodiscard]] Index statistics_bytes(Index items) const {
    return form_.is_backward ? round_up(4 * items * form_.queries, FusedAttention::alignment) : 0;
  }

  [[nodiscard]] Index bytes(Index batch, Index heads) const {
    Index all =
        FusedAttention::alignment + statistics_bytes(batch * heads) + form_.workspace_for(batch * heads);
    for_each_port([&](Port port) { all += staged_bytes(port, batch, heads); });
    return all;
  }

  [[nodiscard]] void* address(Port port, Index item) const {
    const AttentionTensor& tensor = tensors_[port];
    return static_cast<std::byte*>(tensor.data) + p_.offset(tensor, item) * size_of(tensor.stored);
  }

  /// Between a tensor and its staged slice.
  [[nodiscard]] Nest transfer(const FusedAttention& call, Port port, Index item, bool is_result) const {
    const auto sizes = staged_sizes(port, call.form.batch, call.form.heads);
    const Strides own = strides_of(port), staged = call.form.strides[port];
    Nest nest{.loops = {{{sizes[0]}, {own.batch}, staged.batch},
                        {{sizes[1]}, {own.head}, staged.head},
                        {{sizes[2]}, {own.row}, staged.row},
                        {{sizes[3]}, {tensors_[port].column}, 1}}};
    nest.in[0] = is_result ? call.data[port] : address(port, item);
    nest.out = is_result ? address(port, item) : call.data[port];
    nest.stored[0] = is_result ? form_.type : tensors_[port].stored;
    nest.stored[max_operands] = is_result ? tensors_[port].stored : form_.type;
    for (Loop& loop : nest.loops) {
      if (is_result) std::swap(loop.in[0], loop.out);
    }
    return nest;
  }

  [[nodiscard]] FusedAttention describe_slice(Index item, Index batch, Index heads, std::byte* free) const {
    FusedAttention call{form_};
    call.form.batch = batch;
    call.form.heads = heads;
    for_each_port([&](Port port) {
      const auto sizes = staged_sizes(port, batch, heads);
      const Index row = round_up(sizes[3], vector);
      const Strides dense = {sizes[0] == 1 ? 0 : sizes[1] * sizes[2] * row,
                             sizes[1] == 1 ? 0 : sizes[2] * row, sizes[2] == 1 ? 0 : row};
      call.form.strides[port] = is_staged_[port] ? dense : strides_of(port);
      call.data[port] = is_staged_[port] ? free : address(port, item);
      free += staged_bytes(port, batch, heads);
    });
    call.statistics = free;
    call.workspace = free + statistics_bytes(batch * heads);
    return call;
  }

  template <class Queue>
  bool run_slice(Queue& queue, Index item, Index batch, Index heads, std::byte* scratch) const {
    const FusedAttention call = describe_slice(item, batch, heads, scratch);
    const auto is_result = [](Port port) { return port == Port::out || port >= Port::dq; };
    for_each_port([&](Port port) {
      if (!is_staged_[port] || is_result(port)) return;
      const Nest nest = transfer(call, port, item, false);
      if (port != Port::bias) return queue.copy(nest, DType::f32);
      MaskAsBias work{{}, {}, {}, static_cast<const bool*>(nest.in[0]), nest.out, form_.type};
      for (int d = 0; d < 4; ++d) {
        work.sizes[d] = nest.loops[d].range.size;
        work.from[d] = nest.loops[d].in[0];
        work.to[d] = nest.loops[d].out;
      }
      queue.for_each(work.count(), work);
    });
    if (!queue.flushed().attend(call)) return false;
    for_each_port([&](Port port) {
      if (is_staged_[port] && is_result(port) && tensors_[port].data != nullptr)
        queue.copy(transfer(call, port, item, true), DType::f32);
    });
    return true;
  }

  /// Those of the keys after the last query.
  [[nodiscard]] Nest unseen_rows(Port port) const {
    const AttentionTensor& tensor = tensors_[port];
    Nest nest{.out = static_cast<std::byte*>(tensor.data) + form_.keys * tensor.row * size_of(tensor.stored)};
    nest.stored[max_operands] = tensor.stored;
    for (int f = 0; f < p_.batch_rank; ++f) nest.loops.push_back({{p_.batch[f].size}, {}, tensor.batch[f]});
    nest.loops.push_back({{p_.keys - form_.keys}, {}, tensor.row});
    nest.loops.push_back({{form_.columns(port)}, {}, tensor.column});
    return nest;
  }

  AttentionProblem p_;
  FusedAttention::Form form_;
  AttentionTensor tensors_[Port::ports];
  bool is_staged_[Port::ports] = {};
  int loops_[2] = {none, none};
};

}  // namespace tgraph::detail::cuda
