// The layers that are composed from the built-in ops. Their gradients, chunks and shards follow from their
// parts.
#pragma once

#include <tgraph/nn/activations.hpp>
#include <tgraph/nn/attention.hpp>
#include <tgraph/nn/convolution.hpp>
#include <tgraph/nn/indexing.hpp>
#include <tgraph/nn/losses.hpp>
#include <tgraph/nn/norms.hpp>
#include <tgraph/nn/recurrent.hpp>
#include <tgraph/nn/reductions.hpp>
#include <tgraph/nn/resize.hpp>
