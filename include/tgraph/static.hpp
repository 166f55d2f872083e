// All that a static program needs: the ops, the layers and `bind_static`. It compiles far sooner than
// tgraph.hpp, and also with no exceptions, RTTI or threads.
#pragma once

// A compile error lists the includes that led to its header. Taking the lowest first keeps that list short.
// clang-format off
#include <tgraph/core/version.hpp>
#include <tgraph/graph/value.hpp>
#include <tgraph/graph/parameters.hpp>
#include <tgraph/ops/elementwise.hpp>
#include <tgraph/ops/product.hpp>
#include <tgraph/ops/all.hpp>
#include <tgraph/shard/mesh.hpp>
#include <tgraph/shard/declare.hpp>
#include <tgraph/flow/forced.hpp>
#include <tgraph/record/record.hpp>
#include <tgraph/static/plan.hpp>
#include <tgraph/static/weights.hpp>
// clang-format on

#include <tgraph/nn/all.hpp>
#include <tgraph/static/bind.hpp>
