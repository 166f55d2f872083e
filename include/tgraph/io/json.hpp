// JSON from a file that may be damaged: its nesting and its size are checked before a tree is built.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <tgraph/core/error.hpp>

namespace tgraph::detail {

class JsonLimits final : public nlohmann::json::json_sax_t {
 public:
  static constexpr int most_depth = 64;
  static constexpr int most_values = 1 << 23;

  /// What is wrong with the text, if anything.
  static std::string fault_of(std::string_view text) {
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "it is UTF-16; save it as UTF-8";
    JsonLimits limits;
    nlohmann::json::sax_parse(text, &limits);
    return limits.fault_;
  }

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool key(string_t& /*name*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return count(1); }
  bool start_array(std::size_t /*size*/) override { return count(1); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    fault_ = std::string_view(error.what()).substr(0, 300);  // it quotes the token, however long
    return false;
  }

 private:
  bool count(int deeper = 0) {
    depth_ += deeper;
    if (depth_ > most_depth) fault_ = text("it nests more than ", most_depth, " deep");
    if (++values_ > most_values) fault_ = text("it has more than ", most_values, " values");
    return fault_.empty();
  }

  int depth_ = 0, values_ = 0;
  std::string fault_;
};

}  // namespace tgraph::detail
