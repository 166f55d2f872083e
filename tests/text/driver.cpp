// For scripts/check-tokenizers: answers a line of JSON with a line of JSON, with the tokenizer of a folder.
// A request has "ids" to decode, or a "text" to encode with "add_special_tokens" and "max_length".
#include <iostream>
#include <tgraph/text/tokenizer.hpp>

int main(int count, char** words) try {
  if (count != 2) throw tgraph::Error("usage: tokenizer_driver FOLDER");
  const tgraph::Tokenizer tokenizer(words[1]);
  std::ios::sync_with_stdio(false);
  std::cout << tokenizer.size() << '\n';
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = nlohmann::json::parse(line);
    nlohmann::json answer;
    if (request.contains("ids")) {
      answer = tokenizer.decode(request["ids"].get<std::vector<tgraph::i64>>());
    } else {
      answer = tokenizer.encode(
          request["text"].get<std::string>(),
          {.add_special_tokens = request["add_special_tokens"], .max_length = request["max_length"]});
    }
    std::cout << answer << '\n';
  }
} catch (const tgraph::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
