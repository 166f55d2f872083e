// The stand-ins themselves.
#include "support/file_system.hpp"

#include <dlfcn.h>

#include <cerrno>

namespace {

thread_local const std::function<int(const char*)>* active = nullptr;

template <class... Arguments>
int pass_on(const char* name, Arguments... arguments) {
  if (const int error = active == nullptr ? 0 : (*active)(name); error != 0) {
    errno = error;
    return -1;
  }
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
int fsync(int file) { return pass_on("fsync", file); }
int rename(const char* from, const char* to) noexcept { return pass_on("rename", from, to); }
int link(const char* from, const char* to) noexcept { return pass_on("link", from, to); }
int symlink(const char* from, const char* to) noexcept { return pass_on("symlink", from, to); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace tgraph::test {

FileSystemFaults::FileSystemFaults(std::function<int(const char*)> fault) : fault_(std::move(fault)) {
  active = &fault_;
}
FileSystemFaults::~FileSystemFaults() { active = nullptr; }

}  // namespace tgraph::test
