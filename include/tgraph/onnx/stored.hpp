// A tensor whose values are known: one of a file's, or one that an import has worked out.
#pragma once

#include <cstring>
#include <memory>
#include <tgraph/graph/extents.hpp>
#include <tgraph/onnx/wire.hpp>
#include <vector>

namespace tgraph::detail::onnx {

using Lengths = std::vector<Index>;

inline Index count_of(std::span<const Index> sizes) {
  Index count = 1, bound = 1;  // a size of 0 does not excuse the others
  for (const Index size : sizes) {
    if (size < 0) fail("a tensor has the size ", size);
    bound = checked_product(bound, std::max<Index>(size, 1));
    count *= size;
  }
  return count;
}

/// From ONNX's number for it.
inline DType dtype_numbered(i64 number) {
  constexpr std::string_view names[] = {"undefined", "float",  "uint8",     "int8",       "uint16",  "int16",
                                        "int32",     "int64",  "string",    "bool",       "float16", "double",
                                        "uint32",    "uint64", "complex64", "complex128", "bfloat16"};
  for (const auto& [own, dtype] :
       {std::pair(1, DType::f32), {6, DType::i32}, {7, DType::i64}, {9, DType::boolean}, {11, DType::f64}}) {
    if (own == number) return dtype;
  }
  fail("the element type ", number >= 0 && number < std::ssize(names) ? text(names[number]) : text(number),
       " is not supported, but only float, double, int32, int64 and bool");
}

struct Stored {
  DType dtype = DType::f32;
  Lengths sizes;
  Bytes bytes;  // not aligned
  std::shared_ptr<const void> owner = {};

  [[nodiscard]] Index count() const { return count_of(sizes); }

  /// A fraction or a number out of range is no integer.
  template <class T>
  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> all;
    with_element(dtype, [&]<class Own>(Own /*type*/) {
      for (std::size_t at = 0; at < bytes.size(); at += sizeof(Own)) {
        std::conditional_t<std::same_as<Own, bool>, std::uint8_t, Own> value{};
        std::memcpy(&value, &bytes[at], sizeof value);
        if (std::integral<T> && std::floating_point<Own> && !(std::abs(static_cast<double>(value)) < 0x1p62))
          fail("a size or an index is ", +value);
        all.push_back(static_cast<T>(static_cast<Own>(value)));
      }
    });
    return all;
  }
};

/// With a copy of `bytes`, which is aligned and whose truths are 0 or 1.
inline Stored stored_copy(DType dtype, Lengths sizes, Bytes bytes) {
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  if (dtype == DType::boolean) {
    for (std::byte& truth : *copy) truth = std::byte{truth != std::byte{}};
  }
  return {dtype, std::move(sizes), *copy, copy};
}

/// A file has a convolution's kernel as outputs, inputs, taps. Our products want taps, inputs, outputs.
/// `sizes` are the file's, and `back` gives its order from ours.
inline std::vector<std::byte> turned_kernel(Bytes bytes, DType dtype, const Lengths& sizes,
                                            bool back = false) {
  constexpr Index block = 16;
  const Index taps = count_of(sizes) / sizes[0] / sizes[1], middle = sizes[1];
  const Index front = back ? taps : sizes[0], rear = back ? sizes[0] : taps;
  std::vector<std::byte> turned(bytes.size());
  with_element(dtype, [&]<class T>(T /*type*/) {
    constexpr Index width = sizeof(T);
    for (Index start = 0; start < front; start += block) {
      for (Index j = 0; j < middle * rear; ++j) {
        std::byte* const row = turned.data() + (j % rear * middle + j / rear) * front * width;
        for (Index i = start; i < std::min(start + block, front); ++i)
          std::memcpy(row + i * width, bytes.data() + (i * middle * rear + j) * width, width);
      }
    }
  });
  return turned;
}

template <class T>
Stored stored_list(const std::vector<T>& values) {
  return stored_copy(dtype_of<T>, {std::ssize(values)}, std::as_bytes(std::span(values)));
}

}  // namespace tgraph::detail::onnx
