// Start-up and console for an Arm MPS2 board with a Cortex-M4, which `qemu-system-arm -M mps2-an386`
// emulates. It defines no `_sbrk`, so a program that needs a heap does not link.
#include "board.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>

// From board.ld.
extern "C" std::uint32_t data_source[], data_start[], data_end[], bss_end[], stack_top[];

namespace {

/// A request to the debugger, by Arm's semihosting.
void ask(int operation, const void* argument) {
  asm volatile("mov r0, %0; mov r1, %1; bkpt 0xab" : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

void write(const char* text) { ask(0x04, text); }

[[noreturn]] void leave(std::uint32_t status) {
  const std::uint32_t exited[] = {0x20026, status};
  for (;;) ask(0x20, exited);
}

}  // namespace

void board::print(const char* name, long number) {
  char line[16] = " ";
  *std::to_chars(line + 1, line + 14, number).ptr = '\n';
  write(name);
  write(line);
}

extern "C" [[noreturn]] void abort() { leave(1); }

extern "C" [[noreturn]] void reset() {
  *reinterpret_cast<volatile std::uint32_t*>(0xE000ED88) = 0xFU << 20U;  // turns the floating-point unit on
  asm volatile("dsb; isb");
  std::copy(data_source, data_source + (data_end - data_start), data_start);
  std::fill(data_end, bss_end, 0);

  // What keeps this pattern was never part of the stack.
  constexpr std::uint32_t unused = 0xC0FFEE11;
  std::uint32_t* const below = static_cast<std::uint32_t*>(__builtin_frame_address(0)) - 32;
  std::fill(bss_end, below, unused);
  board::run();
  const std::uint32_t* const deepest =
      std::find_if(bss_end, below, [](std::uint32_t word) { return word != unused; });
  board::print("ram", 4 * ((bss_end - data_start) + (stack_top - deepest)));
  leave(0);
}

/// The stack, and the handlers of a reset, an NMI and a fault.
[[gnu::section(".vectors"), gnu::used]] const struct {
  const void* stack;
  void (*handlers[3])();
} vectors = {stack_top, {reset, abort, abort}};
