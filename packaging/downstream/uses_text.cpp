#include <tgraph/text/tokenizer.hpp>

std::vector<tgraph::i64> ids_of(const char* folder) { return tgraph::Tokenizer(folder).encode("a"); }
