// Counts the mutexes that the calling thread locks.
#pragma once

#include <cstdint>

namespace support {

/// Since the thread began.
std::int64_t locks_taken();

}  // namespace support
