// All of tgraph but its file formats (io/) and MPI (comm/mpi.hpp), which need other libraries.
#pragma once

#include <tgraph/comm/threads.hpp>
#include <tgraph/eager/eager.hpp>
#include <tgraph/eager/laws.hpp>
#include <tgraph/eager/op_object.hpp>
#include <tgraph/eager/selection.hpp>
#include <tgraph/eager/stream.hpp>
#include <tgraph/flow/forced.hpp>
#include <tgraph/nn/convolution.hpp>
#include <tgraph/nn/layers.hpp>
#include <tgraph/nn/recurrent.hpp>
#include <tgraph/optimizer.hpp>
#include <tgraph/runtime/flow.hpp>
#include <tgraph/runtime/pointwise.hpp>
#include <tgraph/runtime/program.hpp>
#include <tgraph/shard/sub_mesh.hpp>
