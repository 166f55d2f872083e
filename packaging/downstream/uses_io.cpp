#include <tgraph/io/checkpoint.hpp>

tgraph::Notes notes_of(const char* folder) { return tgraph::checkpoint_notes(folder); }
