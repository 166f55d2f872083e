// Kernel state. It can be made only from what a StateSource hands out, and the source notes each thing that
// is read. Those reads are the state's key, so no call can meet state that was made from something else.
#pragma once

#include <tgraph/custom/kernel_call.hpp>
#include <vector>

namespace tgraph {

class StateSource {
 public:
  [[nodiscard]] double attribute(std::string_view name) {
    const double value = call_.attribute(name);
    reads_.attributes.emplace_back(name, std::bit_cast<std::uint64_t>(value));
    return value;
  }

  /// The state then serves only this piece of `D`.
  template <Dimension D>
  [[nodiscard]] Range range() {
    return reads_.sizes.emplace_back(SizeRead{D::spec, call_.range<D>(), true}).range;
  }

  /// The state serves every piece of `D`.
  template <Dimension D>
  [[nodiscard]] Index global_size() {
    return reads_.sizes.emplace_back(SizeRead{D::spec, call_.range<D>(), false}).range.global;
  }

  /// The state serves while the input has these elements. For Weights that costs nothing; other memory is
  /// copied, and compared in each call.
  template <Element T>
  [[nodiscard]] StridedView<const T> input(std::string_view name, int number = 0) {
    InputRead& read = reads_.inputs.emplace_back();
    read.index = call_.index_of(name, number);
    const detail::NamedTensor& tensor = call_.tensor(read.index);
    read.view = tensor.view;
    read.stamp = tensor.stamp;
    for (const detail::Id dim : tensor.dims) read.ranges.push_back((*call_.named_.ranges)[dim]);
    const auto view = call_.input<T>(read.index);
    if (read.stamp != 0) return view;
    if (call_.call_.queue != nullptr)
      call_.refuse("on a GPU, state can be made from weights, and from no other input.");
    view.for_each([&](const T& element) {
      const auto bytes = std::as_bytes(std::span(&element, 1));
      read.copy.insert(read.copy.end(), bytes.begin(), bytes.end());
    });
    return view;
  }

  [[nodiscard]] int rank() const { return call_.rank(); }

 private:
  friend class detail::KernelStates;

  struct SizeRead {
    detail::DimSpec dim;
    Range range;
    bool of_piece;
  };

  struct InputRead {
    int index = 0;
    detail::RawView view;  // its address is only ever compared
    std::vector<Range> ranges;
    std::uint64_t stamp = 0;
    std::vector<std::byte> copy;
  };

  struct Reads {
    std::vector<std::pair<std::string, std::uint64_t>> attributes;
    std::vector<SizeRead> sizes;
    std::vector<InputRead> inputs;
  };

  explicit StateSource(const detail::Call& call) : call_(call) {}

  KernelCall call_;
  Reads reads_;
};

}  // namespace tgraph
