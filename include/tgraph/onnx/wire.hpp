// The fields of a protobuf message, as they lie in memory, and the making of new ones.
#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <span>
#include <string>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>

namespace tgraph::detail::onnx {

using Bytes = std::span<const std::byte>;
using Wire = google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream, google::protobuf::io::CodedOutputStream;

/// Protobuf's own limit.
inline constexpr Index most_message_bytes = (Index{1} << 31) - 1;

inline void require_intact(bool holds) {
  if (!holds) fail("it is damaged, or is not an ONNX file");
}

inline CodedInputStream stream_over(Bytes bytes) {
  return CodedInputStream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

struct Field {
  int number = 0;
  Wire::WireType type = Wire::WIRETYPE_VARINT;
  Bytes whole;    // with its tag
  Bytes content;  // without that and its length

  [[nodiscard]] Bytes message() const {
    require_intact(type == Wire::WIRETYPE_LENGTH_DELIMITED);
    return content;
  }
  [[nodiscard]] std::string text() const {
    return {reinterpret_cast<const char*>(message().data()), content.size()};
  }

  /// Calls `visit(i64)` for its one integer, or for each that is packed into it.
  void for_each_integer(const auto& visit) const {
    require_intact(type == Wire::WIRETYPE_VARINT || type == Wire::WIRETYPE_LENGTH_DELIMITED);
    CodedInputStream in = stream_over(content);
    for (std::uint64_t value = 0; in.CurrentPosition() < std::ssize(content); visit(static_cast<i64>(value)))
      require_intact(in.ReadVarint64(&value));
  }
  [[nodiscard]] i64 integer() const {
    i64 last = 0;
    for_each_integer([&](i64 value) { last = value; });
    return last;
  }
};

void for_each_field(Bytes message, const auto& visit) {
  CodedInputStream in = stream_over(message);
  const auto position = [&] { return static_cast<std::size_t>(in.CurrentPosition()); };
  while (position() < message.size()) {
    const std::size_t start = position();
    const std::uint32_t tag = in.ReadTag();
    const Wire::WireType type = Wire::GetTagWireType(tag);
    require_intact(tag != 0 && type != Wire::WIRETYPE_START_GROUP);
    int length = 0;
    if (type == Wire::WIRETYPE_LENGTH_DELIMITED) require_intact(in.ReadVarintSizeAsInt(&length));
    const std::size_t content = position();
    require_intact(type == Wire::WIRETYPE_LENGTH_DELIMITED ? in.Skip(length) : Wire::SkipField(&in, tag));
    visit(Field{Wire::GetTagFieldNumber(tag), type, message.subspan(start, position() - start),
                message.subspan(content, position() - content)});
  }
}

/// A field's tag, and then its integer or its length.
inline std::string field_head(int number, Wire::WireType type, Index value) {
  std::uint8_t bytes[16];
  const std::uint8_t* const end = CodedOutputStream::WriteVarint64ToArray(
      static_cast<std::uint64_t>(value),
      CodedOutputStream::WriteTagToArray(Wire::MakeTag(number, type), bytes));
  return {reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(end - bytes)};
}

inline std::string text_field(int number, const std::string& content) {
  return field_head(number, Wire::WIRETYPE_LENGTH_DELIMITED, std::ssize(content)) + content;
}

}  // namespace tgraph::detail::onnx
