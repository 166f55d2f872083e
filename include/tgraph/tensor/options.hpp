// What a launch tells `bind`.
#pragma once

#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <tgraph/core/dim.hpp>
#include <tgraph/core/thread_pool.hpp>
#include <tgraph/plan/budget.hpp>
#include <tgraph/plan/machines.hpp>
#include <tgraph/shard/mesh_shape.hpp>

namespace tgraph {

class Accelerator;
class Communicator;

/// Low-rank adapters: a matrix counts as itself plus the product of two thin factors, times alpha / rank.
struct Lora {
  Index rank = 0;  // 0 for no adapters
  /// By default, the rank.
  std::optional<double> alpha = {};
  /// Parameters, named as in `frozen`. By default, every matrix that only products read.
  std::vector<std::string> targets = {};
};

struct Options {
  /// The sizes that neither the types nor the weights give. For an input's dimension it is an upper bound.
  Sizes sizes = {};
  Budget budget = {};
  /// Bounds the weights, the gradients, the optimizer's state and the activations together. To meet it, a
  /// trainer may update weights during the backward pass.
  Budget total_budget = {};
  /// With none given, the mesh's first axis takes all ranks.
  MeshShape mesh = {};
  /// Null for one rank. It must outlive the program. All ranks bind and run together, with equal options,
  /// weights and inputs.
  Communicator* communicator = nullptr;
  /// What the planner, and a search for a mesh, take the ranks and their links to be like.
  Machines machines = {};
  /// On the CPU, reduces gradients during the backward pass, and gathers sharded weights a layer ahead, if
  /// the budgets have room for the buffers. The results are the same.
  bool overlap = true;
  /// Null for the CPU. The weights must be made with the same one. Inputs and results stay in the host's
  /// memory.
  std::shared_ptr<Accelerator> accelerator = nullptr;
  /// For this rank. 0 takes all of the pool's, or else divides OMP_NUM_THREADS, by default the cores, among
  /// the ranks of the process.
  int threads = 0;
  /// Runs the kernels, in place of the library's own threads. It must outlive the program.
  ThreadPool* pool = nullptr;
  /// Gives all the host's memory for tensors: weights, the arena, state, gradients and the optimizer's state.
  /// Null for the heap. It must outlive what it holds.
  std::pmr::memory_resource* memory = nullptr;
  /// On the CPU, runs neighbouring kernels together, a cache-sized tile on each thread. Only rounding
  /// differs.
  bool fuse_kernels = true;
  /// Values for the model's Settings, by name.
  std::map<std::string, double, std::less<>> settings = {};
  /// bf16 or f16 stores the f32 weights, and most of what a backward pass needs, in 16 bits. `weights_for`
  /// and `plan_for` read it; `bind` goes by the weights.
  DType dtype = DType::f32;
  /// int8 or int4 holds the matrices in blocks of that many bits, and looked-up tables in int8. They cannot
  /// be trained, so those that `lora`, `frozen` or `trainable` leave to train stay as they are. Read as
  /// `dtype` is.
  DType weights = DType::f32;
  /// Read as `dtype` is. Unless `trainable` says otherwise, a trainer then trains only the adapters.
  Lora lora = {};
  /// The ZeRO stage: 1 shards the optimizer's state, 2 the gradients too, and 3 the weights as well.
  int zero = 0;
  /// The mesh axis to shard them along. By default, the first.
  std::string zero_axis = {};

  // For a trainer:

  /// The most that the global gradient norm may be. 0 is no limit.
  double clip = 0;
  /// Weight decay applies to parameters of two dimensions or more, not counting layers, except these.
  std::vector<std::string> no_decay = {};
  /// Parameters that get no gradient, state or update. In these three lists a struct's name stands for its
  /// members, and `*` for any letters.
  std::vector<std::string> frozen = {};
  /// Unless it is empty, all others are frozen.
  std::vector<std::string> trainable = {};
  /// Without it, each parameter has its own reduction, norm and update. The results are the same.
  bool fuse_optimizer = true;
  /// Has `total_budget` leave room for all gradients, which `accumulate` and `gradient` need.
  bool keep_gradients = false;
  /// Lets updates during the backward pass go without the norm, which takes a pass of its own. Then there is
  /// no clipping, and a step whose gradient is not finite may change the weights whose own gradients are.
  bool one_pass = false;
  /// Of dropout, `rand` and `randn`. Programs and eager calls read it too.
  std::uint64_t seed = 0;

  /// The first op that makes a NaN is an Error that names it and its line. Each op then runs by itself.
  bool check_nan = false;
};

}  // namespace tgraph
