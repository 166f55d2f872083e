// What the firmware needs of its board.
#pragma once

namespace board {

/// The firmware's own work.
void run();

/// Writes a line to the debugger's console.
void print(const char* name, long number);

}  // namespace board
