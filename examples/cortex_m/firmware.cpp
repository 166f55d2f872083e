// Trains the network's last layer on a Cortex-M4, and then runs it. The other layers stay in flash, and the
// convolutions run in tiles. It prints millionths.
#include <stored.hpp>

#include "board.hpp"
#include "model.hpp"

using namespace stripes;

namespace {

constexpr tg::Index budget = 16 * 1024;

constexpr auto flash = tg::embedded_weights<Net, stored>();
constinit tg::StaticWeights<Net, "head"> weights(flash);
std::array<f32, side * side> picture;

// These two take turns on the stack.
[[gnu::noinline]] void learn() {
  auto trainer = tg::bind_static<loss, budget>(weights, field_rule);
  board::print("arena", decltype(trainer)::arena_bytes);
  board::print("untiled", decltype(tg::bind_static<loss>(weights, field_rule))::arena_bytes);
  for (int number = 0; number < field_steps; ++number) {
    take_picture(number, picture);
    board::print("loss",
                 static_cast<long>(1e6 * trainer.step(picture, std::array{field_label(number)}).loss));
  }
}

[[gnu::noinline]] void classify() {
  auto program = tg::bind_static<scores, budget>(weights);
  for (int number = field_steps; number < field_steps + 4; ++number) {
    take_picture(number, picture);
    for (const f32 score : program(picture).values()) board::print("score", static_cast<long>(1e6F * score));
  }
}

}  // namespace

void board::run() {
  learn();
  classify();
}
