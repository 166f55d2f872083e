// All of tgraph but its file formats (io/) and MPI (comm/mpi.hpp), which need other libraries.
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
#include <tgraph/record/kernel_table.hpp>
#include <tgraph/record/record.hpp>
#include <tgraph/record/compiled.hpp>
#include <tgraph/custom/custom_op.hpp>
// clang-format on

#include <tgraph/bind/initialize.hpp>
#include <tgraph/bind/program.hpp>
#include <tgraph/comm/threads.hpp>
#include <tgraph/custom/pointwise.hpp>
#include <tgraph/eager/eager.hpp>
#include <tgraph/eager/laws.hpp>
#include <tgraph/eager/op_object.hpp>
#include <tgraph/eager/selection.hpp>
#include <tgraph/eager/stream.hpp>
#include <tgraph/nn/all.hpp>
#include <tgraph/nn/top_k.hpp>
#include <tgraph/optimizer.hpp>
#include <tgraph/record/flow.hpp>
#include <tgraph/shard/sub_mesh.hpp>
#include <tgraph/static.hpp>
#include <tgraph/static/shared_weights.hpp>
