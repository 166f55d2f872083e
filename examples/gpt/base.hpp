// The names that all of the example uses.
#pragma once

#include <common/error.hpp>
#include <tgraph/core/dtype.hpp>

namespace tgraph::lm {
struct Config;
}  // namespace tgraph::lm

namespace gpt {

namespace tg = tgraph;
namespace lm = tgraph::lm;
using common::fail, common::text, lm::Config, tg::i64, tg::Index;

}  // namespace gpt
