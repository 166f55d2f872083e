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
#include <tgraph/runtime/kernel_table.hpp>
#include <tgraph/runtime/record.hpp>
#include <tgraph/runtime/compiled.hpp>
#include <tgraph/runtime/custom_op.hpp>
// clang-format on

#include <tgraph/comm/threads.hpp>
#include <tgraph/eager/eager.hpp>
#include <tgraph/eager/laws.hpp>
#include <tgraph/eager/op_object.hpp>
#include <tgraph/eager/selection.hpp>
#include <tgraph/eager/stream.hpp>
#include <tgraph/nn/convolution.hpp>
#include <tgraph/nn/layers.hpp>
#include <tgraph/nn/recurrent.hpp>
#include <tgraph/nn/top_k.hpp>
#include <tgraph/optimizer.hpp>
#include <tgraph/runtime/flow.hpp>
#include <tgraph/runtime/pointwise.hpp>
#include <tgraph/runtime/program.hpp>
#include <tgraph/shard/sub_mesh.hpp>
