// The graph of one op, built at run time, and the reading of what propagation decides for it.
#pragma once

#include <tgraph/builder/builder.hpp>

#include "question.hpp"

namespace propagate {

namespace tg = tgraph;
using tg::DType, tg::DynDim, tg::DynDims, tg::DynValue;

/// `dims`, with the one at `position` replaced by any number of others.
inline DynDims spliced(DynDims dims, std::size_t position, const DynDims& others) {
  dims.insert(dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(position)), others.begin(), others.end());
  return dims;
}

class Sketch {
 public:
  explicit Sketch(const Question& question) : question_(question) {
    while (mesh_.size() < question.mesh.size()) mesh_.push_back(std::to_string(mesh_.size()));
  }

  DynDim new_dim(Index size) { return DynDim(std::to_string(dims_++), size); }

  DynDims new_dims(const Integers& sizes) {
    DynDims dims;
    for (const Index size : sizes) dims.push_back(new_dim(size));
    return dims;
  }

  /// The question's next input, annotated with its dims mapping.
  DynValue input(const DynDims& dims, DType dtype = DType::f32) {
    const std::size_t number = inputs_.size();
    if (!std::ranges::equal(dims, question_.shapes.at(number), {}, &DynDim::size))
      fail("the shape of input ", number, " does not fit the others.");
    std::vector<tg::DynPlacement> placements(mesh_.size());
    for (std::size_t p = 0; p < dims.size(); ++p) {
      const Index axis = question_.mappings[number][p];
      if (axis == -1) continue;
      if (axis < 0 || axis >= std::ssize(mesh_)) fail("the mesh has no axis ", axis, ".");
      tg::DynPlacement& placement = placements[static_cast<std::size_t>(axis)];
      if (std::holds_alternative<DynDim>(placement)) fail("the mesh axis ", axis, " shards two dimensions.");
      placement = dims[p];
    }
    inputs_.push_back({tg::shard_tensor(builder_.input(dims, dtype), mesh_, placements), dims});
    return inputs_.back().value;
  }

  /// The next input, with dimensions of its own.
  DynValue next_input(DType dtype = DType::f32) {
    return input(new_dims(question_.shapes.at(inputs_.size())), dtype);
  }

  /// States that the op proper reads the latest input as `view`, which only has other dimensions.
  DynValue read_as(const DynValue& view) { return inputs_.back().value = view; }

  /// `dims` are Paddle's, which may have more of size 1 than the value.
  void output(const DynValue& value, const DynDims& dims) { outputs_.push_back({value, dims}); }
  void output(const DynValue& value) { output(value, value.dims()); }

  [[nodiscard]] Json answer() const {
    tg::DynValues results;
    for (const Tensor& output : outputs_) results.push_back(output.value);
    const tg::Propagated placed(results);
    // For each dimension: -1 if no axis cuts it, and a list if several do.
    const auto mappings = [&](const std::vector<Tensor>& tensors, auto axes_of) {
      Json all = Json::array();
      for (const auto& [value, dims] : tensors) {
        Json& mapping = all.emplace_back(Json::array());
        for (const DynDim& dim : dims) {
          const Json axes = (placed.*axes_of)(value, dim);
          mapping.push_back(axes.empty() ? Json(-1) : axes.size() == 1 ? axes[0] : axes);
        }
      }
      return all;
    };
    Json partial = Json::array();
    const std::vector<tg::Reduction> status = placed.partial_status(results[0]);
    for (std::size_t axis = 0; axis < status.size(); ++axis) {
      if (status[axis] != tg::Reduction::none) partial.push_back(axis);
    }
    return {{"in", mappings(inputs_, &tg::Propagated::axes_as_read)},
            {"out", mappings(outputs_, &tg::Propagated::axes_of)},
            {"partial", partial}};
  }

 private:
  struct Tensor {
    DynValue value;
    DynDims dims;
  };

  const Question& question_;
  tg::Builder builder_;
  tg::DynMesh mesh_;
  int dims_ = 0;
  std::vector<Tensor> inputs_, outputs_;
};

}  // namespace propagate
