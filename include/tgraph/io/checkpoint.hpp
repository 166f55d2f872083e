// The whole state of training as one safetensors file, which resumes on any mesh, ZeRO stage and storage
// type. docs/training.md has the format. Needs nlohmann-json and xxHash (the CMake target tgraph::io).
#pragma once

#include <tgraph/bind/program.hpp>
#include <tgraph/io/checkpoint_reader.hpp>
#include <tgraph/io/checkpoint_writer.hpp>

namespace tgraph {
namespace detail {

inline Notes load_bound(const std::filesystem::path& folder, Bound& bound) {
  RunState run = state_of(bound);
  Notes notes = read_checkpoint(folder, run);
  resume(bound, run);
  return notes;
}

}  // namespace detail

/// Writes `folder`/checkpoint.safetensors: the weights or their masters, the optimizer's state and step
/// counts, the settings that changed since bind, the model's state, the loss scale and the random state. It
/// replaces the last one atomically, unless a trained weight is not finite, and is on disk when this returns.
/// Collective; all ranks that see the first one's folder write at once.
template <auto Loss>
void save_checkpoint(const std::filesystem::path& folder, Trainer<Loss>& trainer, const Notes& notes = {}) {
  const auto use = detail::BoundAccess::use(trainer);
  detail::CheckpointWriter(detail::state_of(detail::as_bound(use.runner))).save(folder, notes);
}

/// Puts a trainer and its weights back where the checkpoint's stood, and returns the notes. A file that is
/// damaged or does not fit is refused before anything changes. Collective; every rank reads its own pieces.
template <auto Loss>
Notes load_checkpoint(const std::filesystem::path& folder, Trainer<Loss>& trainer) {
  return detail::load_bound(folder, detail::as_bound(detail::BoundAccess::use(trainer).runner));
}

/// The same for an optimizer and the `parameters` that it steps.
template <class Parameters>
void save_checkpoint(const std::filesystem::path& folder, StandaloneOptimizer& optimizer,
                     const Parameters& parameters, const Notes& notes = {}) {
  const auto pass = detail::StandaloneAccess::enter<false>(optimizer, parameters);
  detail::Stamp stamp;
  detail::CheckpointWriter(detail::StandaloneAccess::state_of(optimizer, stamp)).save(folder, notes);
}

/// `parameters` must have their sizes already, and get their values.
template <class Parameters>
Notes load_checkpoint(const std::filesystem::path& folder, StandaloneOptimizer& optimizer,
                      Parameters&& parameters) {
  const auto pass = detail::StandaloneAccess::enter<true>(optimizer, parameters);
  detail::Stamp stamp;
  detail::RunState run = detail::StandaloneAccess::state_of(optimizer, stamp);
  Notes notes = detail::read_checkpoint(folder, run);
  detail::StandaloneAccess::resume(optimizer, run);
  return notes;
}

}  // namespace tgraph
