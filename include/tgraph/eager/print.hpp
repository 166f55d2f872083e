// Tensors as people read them: the type and the sizes, then nested rows, long ones with their middles left
// out.
#pragma once

#include <iomanip>
#include <ostream>
#include <tgraph/eager/dist_tensor.hpp>
#include <tgraph/graph/print.hpp>

namespace tgraph {
namespace detail {

class TensorPrinter {
 public:
  /// Numbers take the stream's precision and format.
  TensorPrinter(std::ostream& out, const RawView& tensor) : out_(out), abridges_(tensor.count() > 1000) {
    if (tensor.count() == 0) {
      out << "[]";
      return;
    }
    walk(
        tensor, 0, [&](const std::string& number) { width_ = std::max(width_, number.size()); },
        [](const std::string&) {});
    walk(
        tensor, 0,
        [&](const std::string& number) { out << std::string(width_ - number.size(), ' ') << number; },
        [&](const std::string& marks) { out << marks; });
  }

 private:
  static constexpr Index edge = 3;

  void walk(const RawView& part, std::size_t depth, const auto& number, const auto& marks) const {
    if (part.sizes.empty()) {
      std::ostringstream digits;
      digits.copyfmt(out_);
      with_element(part.dtype, [&]<class T>(T) {
        digits << std::setw(0) << std::boolalpha << *reinterpret_cast<const T*>(part.data);
      });
      return number(digits.str());
    }
    const auto inner = static_cast<std::size_t>(part.sizes.size() - 1);
    const std::string gap = inner == 0 ? ", " : "," + std::string(inner, '\n') + std::string(depth + 1, ' ');
    marks("[");
    for (Index i = 0; i < part.sizes[0]; ++i) {
      if (i > 0) marks(gap);
      if (abridges_ && i == edge && part.sizes[0] > 2 * edge) {
        marks("..." + gap);
        i = part.sizes[0] - edge;
      }
      walk(part.at(0, i), depth + 1, number, marks);
    }
    marks("]");
  }

  std::ostream& out_;
  bool abridges_;
  std::size_t width_ = 0;
};

/// `f32[batch=2, embed=3]`
inline std::string type_text(DType dtype, const InlineVector<DimSpec, max_rank>& dims, const Extents& sizes) {
  std::string out = text(name_of(dtype), "[");
  for (int p = 0; p < dims.size(); ++p) out += text(p == 0 ? "" : ", ", dims[p].name, "=", sizes[p]);
  return out + "]";
}

}  // namespace detail

template <class T, class... Ds>
std::ostream& operator<<(std::ostream& out, const TensorView<T, Ds...>& tensor) {
  const detail::RawView view = detail::raw_view(TensorView<const T, Ds...>(tensor));
  out << detail::type_text(view.dtype, {Ds::spec...}, view.sizes) << (sizeof...(Ds) > 1 ? '\n' : ' ');
  const detail::TensorPrinter printer(out, view);
  return out;
}

template <class T, class... Ds>
std::ostream& operator<<(std::ostream& out, const Tensor<T, Ds...>& tensor) {
  return out << TensorView<const T, Ds...>(tensor);
}

/// Prints its placements, and this rank's piece.
template <class T, class... Ds>
std::ostream& operator<<(std::ostream& out, const DistTensor<T, Ds...>& tensor) {
  using namespace detail;
  const Sharding& sharding = *DistAccess::sharding(tensor);
  Graph graph;
  const Shape shape = Dims<Ds...>::shape(graph);
  const Dist dist = dist_in(graph, sharding.dist);
  out << type_text(dtype_of<T>, {Ds::spec...}, sharding.global)
      << (dist.mesh == none ? "" : " on " + dist_text(graph, shape, dist)) << ", here:\n";
  const TensorPrinter printer(out, dense_view(const_cast<T*>(tensor.local_values().data()), dtype_of<T>,
                                              to_extents(tensor.local_sizes())));
  return out;
}

}  // namespace tgraph
