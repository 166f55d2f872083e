// Language models: loading, fine-tuning, generating and saving. It needs tgraph::io and tgraph::text.
#pragma once

#include <tgraph/lm/batches.hpp>
#include <tgraph/lm/generator.hpp>
#include <tgraph/lm/gpt2.hpp>
#include <tgraph/lm/llama.hpp>
#include <tgraph/lm/load.hpp>
#include <tgraph/lm/save.hpp>
#include <tgraph/text/chat.hpp>
