// Tensors by name, from a safetensors file and to one.
#pragma once

#include <map>
#include <tgraph/host/any_view.hpp>
#include <tgraph/io/safetensors.hpp>

#include "common/error.hpp"

namespace onnx_example {

namespace tg = tgraph;
using common::fail, common::text, tg::DType, tg::Index;

/// Calls `visit(T{})` with the element type.
auto with_type(DType dtype, const auto& visit) {
  if (dtype == DType::f32) return visit(tg::f32{});
  if (dtype == DType::f64) return visit(tg::f64{});
  if (dtype == DType::i32) return visit(tg::i32{});
  return dtype == DType::i64 ? visit(tg::i64{}) : visit(bool{});
}

struct Loaded {
  std::shared_ptr<const void> owner;
  tg::AnyView view;
};

/// With a `step`, that part of its first dimension.
inline Loaded load(const tg::SafetensorsFile& file, const std::string& name, DType dtype,
                   std::optional<Index> step = {}) {
  std::vector<Index> sizes = file.shape(name);
  if (step) sizes.erase(sizes.begin());
  Index count = 1;
  for (const Index size : sizes) count *= size;
  return with_type(dtype, [&]<class T>(T /*type*/) {
    const std::shared_ptr<T[]> owner = std::make_shared<T[]>(static_cast<std::size_t>(count) + 1);
    const std::span<T> values(owner.get(), static_cast<std::size_t>(count));
    file.read(name, values, step.value_or(0) * count);
    return Loaded{owner, tg::AnyView(sizes, values)};
  });
}

inline void save(const std::string& path, const std::vector<std::string>& names,
                 std::span<const tg::AnyView> views) {
  std::map<std::string, const tg::AnyView*> distinct;
  for (std::size_t i = 0; i < names.size(); ++i) distinct[names[i]] = &views[i];
  tg::SafetensorsWriter writer;
  for (const auto& entry : distinct) {
    const tg::AnyView& view = *entry.second;
    with_type(view.dtype(), [&]<class T>(T /*type*/) {
      writer.add<T>(entry.first, {view.sizes().begin(), view.sizes().end()}, view.values<T>());
    });
  }
  writer.save(path);
}

}  // namespace onnx_example
