// Weights from a safetensors file that the CMake function tgraph_embed_weights has made into a header. It
// needs none of the libraries that the other file formats do.
#pragma once

#include <tgraph/io/stored_types.hpp>
#include <tgraph/static/weights.hpp>

namespace tgraph {

/// One tensor of such a header.
struct EmbeddedTensor {
  std::string_view name, dtype;
  detail::Extents shape;
  std::string_view bytes;
};

namespace detail::fixed {

/// Why a file does not suit a parameter struct, and the tensor or parameter at fault.
struct Mismatch {
  enum class Cause : std::uint8_t { none, missing, unknown, shape, type, bytes };
  Cause cause = Cause::none;
  char name[128] = {};

  constexpr Mismatch() = default;
  constexpr Mismatch(Cause why, const Path& path) : cause(why) {
    std::size_t end = 0;
    for (const std::string_view part : path) {
      if (end > 0 && end + 1 < sizeof name) name[end++] = '.';
      end += part.copy(name + end, sizeof name - 1 - end);
    }
  }
};

template <Mismatch::Cause Cause, Name Tensor>
constexpr auto check_file() {
  using enum Mismatch::Cause;
  static_assert(Cause != missing, "tgraph::embedded_weights: the file lacks this parameter.");
  static_assert(Cause != unknown, "tgraph::embedded_weights: the model has no parameter for this tensor.");
  static_assert(Cause != shape,
                "tgraph::embedded_weights: this tensor has another shape than its parameter.");
  static_assert(Cause != type,
                "tgraph::embedded_weights: this tensor's values do not fit its parameter's element type.");
  static_assert(Cause != bytes,
                "tgraph::embedded_weights: this tensor has another number of bytes than its shape needs.");
  return Cause == Mismatch::Cause::none;
}

/// Returns why it cannot.
template <class T>
constexpr Mismatch::Cause read_embedded(const EmbeddedTensor& tensor, std::span<T> values) {
  auto cause = Mismatch::Cause::type;
  with_stored_type(tensor.dtype, [&]<class Stored>(Stored /*type*/) {
    if constexpr (ReadableAs<Stored, T>) {
      cause = tensor.bytes.size() == values.size() * sizeof(Stored) ? Mismatch::Cause::none
                                                                    : Mismatch::Cause::bytes;
      if (cause != Mismatch::Cause::none) return;
      const char* next = tensor.bytes.data();
      T* const end = values.data() + values.size();
      for (T* to = values.data(); to != end; ++to) {
        struct {
          char bytes[sizeof(Stored)];
        } bits{};
        for (char& byte : bits.bytes) byte = *next++;
        const auto value = stored_value(std::bit_cast<Stored>(bits));
        if constexpr (std::signed_integral<T>)
          cause = std::in_range<T>(value) ? cause : Mismatch::Cause::type;
        *to = static_cast<T>(value);
      }
    }
  });
  return cause;
}

template <class Parameters>
struct Embedding {
  using Named = Chosen<Parameters>;

  StaticWeights<Parameters> weights;
  Mismatch mismatch;

  constexpr explicit Embedding(std::span<const EmbeddedTensor> file) {
    for (const EmbeddedTensor& tensor : file) {
      if (Named::find(tensor.name, false) == none) mismatch = {Mismatch::Cause::unknown, {tensor.name}};
    }
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (read<I>(file), ...);
    }(std::make_integer_sequence<int, Named::count>{});
  }

  template <int I>
  constexpr void read(std::span<const EmbeddedTensor> file) {
    const Argument& parameter = Named::graph.parameters[I];
    Extents sizes;
    for (const Id dim : parameter.shape) sizes.push_back(Named::graph.dims[dim].fixed);
    auto cause = Mismatch::Cause::missing;
    for (const EmbeddedTensor& tensor : file) {
      if (!has_name(parameter.path, tensor.name, false)) continue;
      const auto values = weights.template numbered<I>();
      cause = tensor.shape == sizes ? read_embedded(tensor, std::span(values.data(), values.size()))
                                    : Mismatch::Cause::shape;
    }
    if (cause != Mismatch::Cause::none) mismatch = {cause, parameter.path};
  }
};

template <class Parameters, const auto& File>
inline constexpr Embedding<Parameters> embedding{File};

}  // namespace detail::fixed

/// The values in `File`, which must have every parameter and nothing else. Keep the result in a constexpr
/// variable, and it lies in flash.
template <class Parameters, const auto& File>
consteval auto embedded_weights() {
  constexpr detail::fixed::Mismatch mismatch = detail::fixed::embedding<Parameters, File>.mismatch;
  constexpr std::size_t length = std::string_view(mismatch.name).size();
  detail::fixed::check_file<mismatch.cause, detail::Name<length + 1>(std::string_view(mismatch.name))>();
  return detail::fixed::embedding<Parameters, File>.weights;
}

}  // namespace tgraph
