// ONNX's Resize. Along each axis, an output is a weighted sum of a few inputs, by tables that the import
// makes.
#pragma once

#include <tgraph/onnx/product_ops.hpp>

namespace tgraph::detail::onnx {

class Resizing {
 public:
  explicit Resizing(NodeView& n)
      : n_(n),
        mode_(n.word("mode", {"nearest", "linear", "cubic"})),
        rounding_(n.word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        places_(n.word("coordinate_transformation_mode",
                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                        "asymmetric", "tf_crop_and_resize"})),
        cubic_(n.real("cubic_coeff_a", -0.75)),
        outside_(n.real("extrapolation_value", 0)),
        smooths_(n.flag("antialias")),
        excludes_(n.flag("exclude_outside")) {}

  Array run() {
    if (n_.opset < 11) fail("it needs opset 11 or later");
    Array x = n_[0];
    static_cast<void>(x.value());
    std::optional<Array> inside;
    const std::vector<Stretch> all = stretches();
    // As in PyTorch and ONNX Runtime, scales too near 1 to change the shape change nothing.
    const bool keeps_shape =
        std::ranges::all_of(all, [](const Stretch& own) { return own.count == own.size; });
    for (const Stretch& stretch : all) {
      if ((keeps_shape || stretch.scale == 1) && stretch.start == 0 && stretch.end == 1) continue;
      std::vector<i32> is_inside;
      x = resized(x, stretch, is_inside);
      if (places_ != "tf_crop_and_resize") continue;
      const Array own = regroup(constant_array(x.scene(), stored_list(is_inside)), 1, 1,
                                Lengths(x.rank() - 1 - stretch.axis, 1)) > 0;
      inside = inside ? *inside & own : own;
    }
    return inside ? either(*inside, x, outside_) : x;
  }

 private:
  struct Stretch {
    std::size_t axis = 0;
    Index size = 0, count = 0;  // before and after
    double scale = 1, start = 0, end = 1;
  };

  /// Scales are f32, so 10 x 0.7 is 7 only to that precision. What is rounded to an index has no more.
  static double as_f32(double value) { return std::abs(value) < 0x1p24 ? static_cast<f32>(value) : value; }

  std::vector<Stretch> stretches() {
    const auto given = [&](std::size_t i) {
      return n_.has(i) ? n_.values<double>(i) : std::vector<double>();
    };
    const AxisList axes = NodeView::axes_at(n_.attribute("axes").integers, n_[0].rank());
    const std::vector<double> region = given(1), scales = given(2), sizes = given(3);
    const bool crops = places_ == "tf_crop_and_resize";
    if ((sizes.empty() ? scales : sizes).size() != axes.size() || (crops && region.size() != 2 * axes.size()))
      fail("its scales, sizes or region do not suit its axes");
    const std::string policy = n_.word("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    std::vector<double> ratios = scales;
    ratios.resize(axes.size());
    for (std::size_t k = 0; k < sizes.size(); ++k)
      ratios[k] = sizes[k] / static_cast<double>(n_[0].sizes[axes[k]]);
    const bool keeps_ratio = !sizes.empty() && policy != "stretch";
    if (keeps_ratio)
      ratios.assign(ratios.size(),
                    policy == "not_larger" ? std::ranges::min(ratios) : std::ranges::max(ratios));
    std::vector<Stretch> all;
    for (std::size_t k = 0; k < axes.size(); ++k) {
      const Index size = n_[0].sizes[axes[k]];
      const double exact = ratios[k] * static_cast<double>(size);
      const double count = keeps_ratio ? exact + 0.5 : sizes.empty() ? as_f32(exact) : sizes[k];
      if (!(count >= 1 && count <= Scene::most_constant)) fail("an axis would have the size ", count);
      all.push_back({axes[k], size, static_cast<Index>(count), ratios[k], crops ? region[k] : 0,
                     crops ? region[axes.size() + k] : 1});
    }
    return all;
  }

  /// Where in the input an output lies.
  [[nodiscard]] double source_of(double at, const Stretch& own) const {
    const auto size = static_cast<double>(own.size), count = static_cast<double>(own.count);
    const double width = own.scale * size, centered = (at + 0.5) / own.scale - 0.5;
    if (places_ == "asymmetric") return at / own.scale;
    // PyTorch aligns the last output. ONNX's reference aligns the place where it would be without rounding.
    if (places_ == "align_corners")
      return count == 1 ? 0 : at * (size - 1) / ((n_.scene.is_from_pytorch ? count : width) - 1);
    if (places_ == "pytorch_half_pixel") return count == 1 ? 0 : centered;
    if (places_ == "half_pixel_symmetric") return size / 2 * (1 - count / width) + centered;
    if (places_ == "half_pixel") return centered;
    return (count == 1 ? (own.end - own.start) * (size - 1) / 2
                       : at * (own.end - own.start) * (size - 1) / (width - 1)) +
           own.start * (size - 1);
  }

  [[nodiscard]] double nearest(double place) const {
    if (rounding_ == "floor" || rounding_ == "round_prefer_ceil")
      return std::floor(rounding_ == "floor" ? place : place + 0.5);
    return std::ceil(rounding_ == "ceil" ? place : place - 0.5);
  }

  [[nodiscard]] double weight_at(double distance) const {
    if (mode_ == "linear") return std::max(1 - distance, 0.0);
    if (distance <= 1) return ((cubic_ + 2) * distance - (cubic_ + 3)) * distance * distance + 1;
    return distance < 2 ? cubic_ * (((distance - 5) * distance + 8) * distance - 4) : 0;
  }

  Array resized(const Array& x, const Stretch& own, std::vector<i32>& is_inside) const {
    const double squeeze = smooths_ ? std::min(own.scale, 1.0) : 1, last = static_cast<double>(own.size - 1);
    const double reach = mode_ == "nearest" ? 0 : std::ceil((mode_ == "linear" ? 1 : 2) / squeeze);
    if (reach * static_cast<double>(own.count) > Scene::most_constant) fail("its tables would be too large");
    const Index taps = std::max<Index>(2 * static_cast<Index>(reach), 1);
    Lengths indices;
    std::vector<double> weights;
    for (Index at = 0; at < own.count; ++at) {
      const double place = source_of(static_cast<double>(at), own);
      if (!std::isfinite(place)) fail("its region is not finite");
      is_inside.push_back(place >= 0 && place <= last ? 1 : 0);
      double sum = 0;
      for (Index tap = 0; tap < taps; ++tap) {
        const double index =
            taps == 1 ? nearest(as_f32(place)) : std::ceil(place) - reach + static_cast<double>(tap);
        indices.push_back(static_cast<Index>(std::clamp(index, 0.0, last)));
        sum += weights.emplace_back(
            excludes_ && (index < 0 || index > last) ? 0 : weight_at(std::abs(index - place) * squeeze));
      }
      for (double& weight : std::span(weights).last(static_cast<std::size_t>(taps))) weight /= sum;
    }
    const auto table = [&](const Stored& stored) {
      return constant_array(x.scene(), {stored.dtype, {own.count, taps}, stored.bytes, stored.owner});
    };
    const Array found = taken(x, own.axis, table(stored_list(indices)));
    if (taps == 1) return without_axes(found, {own.axis + 1});
    Labels result = labels_from(0, found.rank());
    result.erase(result.begin() + static_cast<Index>(own.axis) + 1);
    return multiplied(found, labels_from(0, found.rank()), as(x.dtype, table(stored_list(weights))),
                      labels_from(static_cast<int>(own.axis), 2), result);
  }

  NodeView& n_;
  std::string mode_, rounding_, places_;
  double cubic_, outside_;
  bool smooths_, excludes_;
};

inline void add_resize(Operators& all) {
  all.add("Resize", [](NodeView& n) { return Resizing(n).run(); }, {1, 2, 3});
}

}  // namespace tgraph::detail::onnx
