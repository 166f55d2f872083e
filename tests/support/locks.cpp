// Stands in front of the system's pthread_mutex_lock, on which std::mutex rests.
#include "locks.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

namespace {

using Lock = int (*)(pthread_mutex_t*);

thread_local std::int64_t taken = 0;
std::atomic<Lock> next = nullptr;  // not a local static, whose guard may lock

}  // namespace

std::int64_t support::locks_taken() { return taken; }

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  ++taken;
  if (next == nullptr) next = reinterpret_cast<Lock>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return next.load()(mutex);
}
