// Makes the file system misbehave, by standing in for the C library's calls.
#pragma once

#include <functional>

namespace tgraph::test {

/// While it lives, each call on this thread that flushes, renames or links first asks `fault(name)`, and
/// fails with that error number unless it is 0.
class FileSystemFaults {
 public:
  explicit FileSystemFaults(std::function<int(const char* call)> fault);
  FileSystemFaults(const FileSystemFaults&) = delete;
  FileSystemFaults& operator=(const FileSystemFaults&) = delete;
  ~FileSystemFaults();

 private:
  std::function<int(const char*)> fault_;
};

}  // namespace tgraph::test
