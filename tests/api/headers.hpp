// The headers that programs may include, but for those of MPI and CUDA.
#pragma once

#include <tgraph/builder/builder.hpp>
#include <tgraph/host/any_model.hpp>
#include <tgraph/host/erase.hpp>
#include <tgraph/io/checkpoint.hpp>
#include <tgraph/io/dlpack.hpp>
#include <tgraph/io/embedded.hpp>
#include <tgraph/io/machines.hpp>
#include <tgraph/io/measure.hpp>
#include <tgraph/io/pictures.hpp>
#include <tgraph/io/safetensors.hpp>
#include <tgraph/io/tensor_saver.hpp>
#include <tgraph/io/trace.hpp>
#include <tgraph/io/weights.hpp>
#include <tgraph/lm/lm.hpp>
#include <tgraph/optim/rule.hpp>
#include <tgraph/optimizer.hpp>
#include <tgraph/static.hpp>
#include <tgraph/text/long_text.hpp>
#include <tgraph/text/tokenizer.hpp>
#include <tgraph/tgraph.hpp>

#if __has_include(<google/protobuf/wire_format_lite.h>)
#include <tgraph/io/onnx.hpp>
#define TGRAPH_TESTS_HAVE_ONNX
#endif
