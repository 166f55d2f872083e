// What the kernel of a custom op is given.
#pragma once

#include <mutex>
#include <tgraph/core/executor.hpp>
#include <tgraph/device/accelerator.hpp>
#include <tgraph/lower/named_call.hpp>
#include <tgraph/shard/dist_attr.hpp>

namespace tgraph {

namespace detail {
class KernelStates;

struct KernelCallAccess {
  static const Call& of(const auto& call) { return call.call_; }
};
}  // namespace detail

/// The part of a dimension that a call has: `size` indices from `offset`, out of `global`.
using Range = detail::Range;

/// One tensor of a call: the whole, a shard or a chunk. Valid during the call.
template <class T>
class StridedView {
 public:
  /// For the library.
  StridedView(const detail::NamedCall& call, const detail::NamedTensor& tensor, Index offset, int first)
      : call_(&call),
        tensor_(&tensor),
        data_(reinterpret_cast<T*>(tensor.view.data) + offset),
        first_(first) {}

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] int rank() const { return tensor_->dims.size() - first_; }
  [[nodiscard]] Index size(int position) const { return tensor_->view.sizes[first_ + position]; }
  /// In elements. It may be 0 in an input.
  [[nodiscard]] Index stride(int position) const { return tensor_->view.strides[first_ + position]; }
  [[nodiscard]] Range range(int position) const { return (*call_->ranges)[tensor_->dims[first_ + position]]; }

  /// How the tensor lies along an axis of the mesh.
  [[nodiscard]] Placement placement(std::string_view axis) const {
    const auto& axes = call_->graph->axes;
    const auto at = static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
    if (at == axes.size()) return {};
    return {std::max(tensor_->dist.sharded[at] - first_, -1), tensor_->dist.partial[at]};
  }

  /// One index for each dimension, counted within this piece. They are not checked.
  T& operator()(std::integral auto... indices) const {
    [[maybe_unused]] int position = 0;
    Index offset = 0;
    ((offset += static_cast<Index>(indices) * stride(position++)), ...);
    return data_[offset];
  }

  /// Calls `visit(element)` in row-major order.
  void for_each(const auto& visit) const {
    tensor_->view.for_each_offset([&](Index offset) { visit(data_[offset]); }, first_);
  }

 private:
  const detail::NamedCall* call_;
  const detail::NamedTensor* tensor_;
  T* data_;
  int first_;
};

/// A tensor has first the dimensions that the op does not declare for it, in its own order, and then the
/// declared ones, in theirs. Where a kernel is asked for its scratch or whether it refuses, there are no
/// elements to read.
class KernelCall {
 public:
  /// For the library.
  explicit KernelCall(const detail::Call& call, int workers = 1)
      : call_(call),
        named_(*call.named),
        workers_(call.executor == nullptr ? workers : call.executor->workers()) {}

  /// How many tensors an input has: 1, unless it is variadic.
  [[nodiscard]] int count(std::string_view input) const {
    const int first = index_of(input, 0);
    return info(first).is_variadic ? static_cast<int>(named_.inputs.size()) - first : 1;
  }

  /// `index` counts every tensor of the call.
  template <Element T>
  [[nodiscard]] StridedView<const T> input(int index) const {
    return view<const T>(tensor(index));
  }
  template <Element T>
  [[nodiscard]] StridedView<const T> input(std::string_view name, int number = 0) const {
    return input<T>(index_of(name, number));
  }

  /// An `InOut` input.
  template <Element T>
  [[nodiscard]] StridedView<T> mutable_input(std::string_view name) const {
    const int index = index_of(name, 0);
    if (!info(index).is_mutable) refuse("its input ", name, " is const. Declare it as an InOut.");
    return view<T>(tensor(index));
  }

  /// The kernel must write every element. `name` tells several results apart.
  template <Element T>
  [[nodiscard]] StridedView<T> output(std::string_view name = "") const {
    if (named_.outputs.empty()) refuse("it has no output.");
    if (named_.allocator.resize != nullptr) refuse("its kernel must call resize_output first.");
    const auto& outputs = named_.op->outputs;
    const auto found = std::ranges::find(outputs, name, &detail::OutputInfo::name);
    if (found == outputs.end())
      name.empty() ? refuse("there are several results, so output needs a name.")
                   : refuse("there is no result '", name, "'.");
    return view<T>(named_.outputs[static_cast<std::size_t>(found - outputs.begin())]);
  }

  /// For an output that is `SizedByKernel`. Call it once.
  void resize_output(std::initializer_list<Index> sizes) const {
    if (named_.allocator.resize == nullptr) refuse("its output already has its size.");
    if (std::ssize(sizes) != named_.outputs[0].dims.size())
      refuse("its output has ", named_.outputs[0].dims.size(), " sizes.");
    detail::Extents extents;
    for (const Index size : sizes) extents.push_back(size);
    detail::RawView& view = named_.outputs[0].view;
    view =
        detail::dense_view(std::exchange(named_.allocator.resize, nullptr)(named_.allocator.owner, extents),
                           view.dtype, extents);
  }

  [[nodiscard]] double attribute(std::string_view name) const {
    const auto& names = named_.op->attributes;
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) refuse("it has no attribute '", name, "'.");
    return named_.attributes[static_cast<int>(found - names.begin())];
  }

  /// Of a dimension that one of the tensors has.
  template <Dimension D>
  [[nodiscard]] Range range() const {
    return range_of(D::spec);
  }

  /// At least as many bytes as the kernel's `scratch_bytes` asked for, aligned to 64, with any contents.
  [[nodiscard]] std::span<std::byte> scratch() const {
    return {call_.scratch, static_cast<std::size_t>(call_.scratch_bytes)};
  }

  /// For a kernel of `Device::cuda`: the `cudaStream_t` to launch on. Its tensors and scratch are on the GPU.
  [[nodiscard]] void* stream() const { return call_.queue == nullptr ? nullptr : call_.queue->stream(); }

  [[nodiscard]] int rank() const { return named_.rank; }
  /// The rank's coordinate as `offset`, and the axis's size as `global`. An axis that the mesh lacks has one
  /// rank.
  [[nodiscard]] Range mesh(std::string_view axis) const {
    const auto& axes = named_.graph->axes;
    const auto at = std::ranges::find(axes, axis) - axes.begin();
    return at == axes.size() ? Range{}
                             : Range{1, named_.ranges->mesh().coordinate[at], named_.ranges->mesh().size[at]};
  }

  /// The program's `Options::dtype`, in which a kernel may keep its state. Its tensors are never in 16 bits.
  [[nodiscard]] DType dtype() const { return call_.nest.precision; }

  /// No `worker` of `parallel_for` is this or more.
  [[nodiscard]] int workers() const { return workers_; }

  /// Calls `body(task, worker)` for each task below `tasks`, on the program's threads. If any throws, one of
  /// the exceptions comes out here.
  void parallel_for(Index tasks, const auto& body) const {
    std::exception_ptr error;
    std::mutex mutex;
    call_.executor->for_each(tasks, [&](Index task, int worker) {
      try {
        body(task, worker);
      } catch (...) {
        const std::lock_guard lock(mutex);
        error = std::current_exception();
      }
    });
    if (error) std::rethrow_exception(error);
  }

  /// The number of indices of all the undeclared dimensions together.
  [[nodiscard]] Index items() const { return named_.ranges->elements(named_.batch); }

  /// The call at one of them, in the first input's row-major order. Its tensors have only the declared
  /// dimensions.
  [[nodiscard]] KernelCall item(Index number) const {
    KernelCall part = *this;
    part.item_ = number;
    return part;
  }

  /// Calls `body(item)` for each item, on the program's threads.
  void for_each(const auto& body) const {
    constexpr Index elements_in_task = 1 << 14;
    const Index count = items();
    const Index each = std::max<Index>(
        1, elements_in_task / std::max<Index>(1, tensor(0).view.count() / std::max<Index>(1, count)));
    parallel_for(detail::ceil_div(count, each), [&](Index task, int /*worker*/) {
      for (Index i = task * each; i < std::min(count, (task + 1) * each); ++i) body(item(i));
    });
  }

 private:
  friend class StateSource;
  friend class detail::KernelStates;
  friend struct detail::KernelCallAccess;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    detail::fail("tgraph: in the op ", named_.op->name, ", ", cause...);
  }

  [[nodiscard]] const detail::InputInfo& info(int index) const {
    return named_.op->input_at(static_cast<std::size_t>(index));
  }

  [[nodiscard]] int index_of(std::string_view name, int number) const {
    const auto& inputs = named_.op->inputs;
    const auto found = std::ranges::find(inputs, name, &detail::InputInfo::name);
    if (found == inputs.end()) refuse("there is no input '", name, "'.");
    if (number != 0 && (number < 0 || !found->is_variadic))
      refuse("the input ", name, " has no tensor ", number, ".");
    return static_cast<int>(found - inputs.begin()) + number;
  }

  [[nodiscard]] const detail::NamedTensor& tensor(int index) const {
    if (index < 0 || index >= std::ssize(named_.inputs)) refuse("there is no input tensor ", index, ".");
    return named_.inputs[static_cast<std::size_t>(index)];
  }

  [[nodiscard]] Range range_of(const detail::DimSpec& spec) const {
    for (const auto tensors : {named_.inputs, named_.outputs}) {
      for (const detail::NamedTensor& tensor : tensors) {
        for (const detail::Id dim : tensor.dims) {
          if (named_.key_of(dim) == spec.key) return (*named_.ranges)[dim];
        }
      }
    }
    refuse("no tensor has the dimension ", spec.name, ".");
  }

  template <class T>
  [[nodiscard]] StridedView<T> view(const detail::NamedTensor& tensor) const {
    constexpr DType wanted = dtype_of<std::remove_const_t<T>>;
    if (tensor.view.dtype != wanted)
      refuse("a tensor holds ", detail::name_of(tensor.view.dtype), ", not ", detail::name_of(wanted), ".");
    Index offset = 0;
    Index rest = item_;
    for (int b = named_.batch.size() - 1; b >= 0 && rest > 0; --b) {
      const Index size = (*named_.ranges)[named_.batch[b]].size;
      const int position = tensor.dims.find(named_.batch[b]);
      const Index index = std::exchange(rest, rest / size) % size;
      if (position != detail::none) offset += index * tensor.view.strides[position];
    }
    return {named_, tensor, offset, item_ < 0 ? 0 : tensor.batch};
  }

  const detail::Call& call_;
  detail::NamedCall& named_;
  int workers_;
  Index item_ = -1;
};

}  // namespace tgraph
