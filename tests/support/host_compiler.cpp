// What cuda/row_source.hpp asks of a driver, with loops for blocks and threads.
#include "host_compiler.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <map>
#include <mutex>
#include <tgraph/core/error.hpp>

namespace {

// States start dirty, and the threads of every other phase run backwards, so that a race shows.
constexpr const char* definitions = R"(
#include <tgraph/core/half.hpp>
using tgraph::bf16, tgraph::f16;
extern "C" float expf(float), logf(float), sqrtf(float), sinf(float), cosf(float), tanhf(float), erff(float);
#define KERNEL(threads) static_assert(threads <= 1024 && threads % 32 == 0); static void
#define SHARED
#define UNROLL
static unsigned current;
template <class State, int Threads> struct Block {
  const unsigned index = current;
  bool is_reversed = false;
  State states[Threads];
  Block() { __builtin_memset(states, 0xFF, sizeof states); }
  void each(const auto& phase) {
    is_reversed = !is_reversed;
    for (int i = 0; i < Threads; ++i) {
      const int thread = is_reversed ? Threads - 1 - i : i;
      phase(states[thread], thread);
    }
  }
  void meet() {}
  template <int Lanes> void fold(float State::*member, auto combine) {
    static_assert(Lanes % 32 == 0 || 32 % Lanes == 0);
    for (State* row = states; row < states + Threads; row += Lanes) {
      for (int i = 1; i < Lanes; ++i) row->*member = combine(row->*member, row[i].*member);
      for (int i = 1; i < Lanes; ++i) row[i].*member = row->*member;
    }
  }
};
)";

constexpr const char* entry = R"(
extern "C" void run(long long blocks, const Words* words) {
  for (current = blocks; current-- > 0;) fused_rows(*words);
}
)";

}  // namespace

const support::HostKernel& support::host_kernel(const std::string& source) {
  using tgraph::detail::fail, tgraph::detail::text;
  static std::mutex mutex;
  static std::map<std::string, HostKernel> kernels;
  const std::lock_guard lock(mutex);
  HostKernel& kernel = kernels[source];
  if (kernel.run != nullptr) return kernel;
  // The loader tells libraries apart by their names.
  std::string file =
      std::filesystem::temp_directory_path() / text("tgraph-kernel-", kernels.size(), "-XXXXXX");
  close(mkstemp(file.data()));
  // A GPU faults on a load that is not aligned.
  const std::string command =
      text("'" TGRAPH_TESTS_CXX
           "' -std=c++20 -w -shared -fPIC -nostdlib -ffp-contract=off -fsanitize=alignment "
           "-fsanitize-undefined-trap-on-error -I'" TGRAPH_TESTS_INCLUDE "' -x c++ - -o '",
           file, "'");
  FILE* const compiler = popen(command.c_str(), "w");  // NOLINT(bugprone-command-processor)
  if (compiler != nullptr) std::fputs(text(definitions, source, entry).c_str(), compiler);
  void* const library =
      compiler != nullptr && pclose(compiler) == 0 ? dlopen(file.c_str(), RTLD_NOW) : nullptr;
  std::filesystem::remove(file);
  if (library == nullptr) fail("this kernel could not be compiled:\n", source);
  kernel.run = reinterpret_cast<decltype(kernel.run)>(dlsym(library, "run"));
  return kernel;
}
