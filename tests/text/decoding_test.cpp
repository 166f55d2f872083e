// From ids back to text, at once and as a stream.
#include "text/fixtures.hpp"

using namespace tgraph;
using test::BpeFolder, test::WordPieceFolder;

namespace {

using Parts = std::vector<std::string>;

/// What a stream returns for each id, and at the end.
Parts streamed(const Tokenizer& tokenizer, const std::vector<i64>& ids) {
  TextStream stream(tokenizer);
  Parts parts;
  parts.reserve(ids.size() + 1);
  for (const i64 id : ids) parts.push_back(stream.add(id));
  parts.push_back(stream.finish());
  return parts;
}

TEST_CASE("bytes: ids are bytes, of any text", "[text]") {
  const Tokenizer bytes = Tokenizer::bytes();
  CHECK(bytes.size() == 256);
  CHECK(bytes.is_byte_level());
  CHECK(bytes.encode(std::string_view("a\0\xFF", 3)) == std::vector<i64>{97, 0, 255});
  CHECK(bytes.id_of(" ") == 32);
  CHECK_ERROR(bytes.decode(std::vector<i64>{256}), "token id 256 is out of range");
  CHECK_ERROR(TextStream(bytes).add(-1), "out of range");
}

TEST_CASE("decoding: bytes that are no character become U+FFFD, as in Python", "[text]") {
  const Tokenizer bytes = Tokenizer::bytes();
  const auto decoded = [&](std::string_view text) { return bytes.decode(bytes.encode(text)); };
  CHECK(decoded("aé\u0800\uD7FF\U00010000\U0010FFFF") == "aé\u0800\uD7FF\U00010000\U0010FFFF");
  CHECK(decoded("\xF0\x9F\x99") == "\uFFFD");
  CHECK(decoded("\xF0\x9F!\xE6é") == "\uFFFD!\uFFFDé");
  CHECK(decoded("\x80\xFF") == "\uFFFD\uFFFD");
  CHECK(decoded("\xC0\x80") == "\uFFFD\uFFFD");            // overlong
  CHECK(decoded("\xED\xA0\x80") == "\uFFFD\uFFFD\uFFFD");  // a surrogate
  CHECK(decoded("\xF4\x90") == "\uFFFD\uFFFD");            // past U+10FFFF
}

TEST_CASE_METHOD(BpeFolder, "TextStream: holds a character back until it is whole", "[text]") {
  const Ids ids = {vocab["a"], vocab["á"], vocab["ł"], vocab["İ"], vocab["áł"]};
  CHECK(streamed(separate(), ids) == Parts{"a", "", "", "\u180E", "", "\uFFFD"});
  CHECK(separate().decode(ids) == "a\u180E\uFFFD");

  TextStream stream(separate());  // it outlives its tokenizer
  CHECK(stream.add(vocab["Ã"]).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.add(vocab["©"]) == "\uFFFD");
}

TEST_CASE_METHOD(WordPieceFolder, "TextStream: joins word pieces, and tidies the spaces if told to",
                 "[text]") {
  const Ids ids = read().encode("abba'b.'", {.add_special_tokens = false});
  CHECK(streamed(read(), ids) == Parts{"ab", "ba", " '", " b", ".", " '", ""});
  CHECK(read().decode(read().encode("a")) == "[CLS] a [SEP]");
  configure(R"({"clean_up_tokenization_spaces": true})");
  CHECK(streamed(read(), ids) == Parts{"ab", "ba", "", "'b", ".", "", " '"});
  CHECK(read().decode(ids) == "abba'b. '");
}

}  // namespace
