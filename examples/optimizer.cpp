// Fits a line with the optimizers alone: the program has its own parameters and works out its own gradients.
#include <iostream>
#include <tgraph/optimizer.hpp>

namespace tg = tgraph;

struct Line {
  BOOST_HANA_DEFINE_STRUCT(Line, (std::array<float, 2>, slopes), (float, offset));
};

// A rule of one's own gets vectors and threads from these lines: it steps by the sign of a running mean.
struct Signum {
  double lr = 0.01;
  static constexpr auto state = tg::state_names("mean");

  template <class T>
  [[nodiscard]] auto at_step(tg::Index /*step*/, bool /*decay*/) const {
    return [rate = T(lr)](auto& weight, auto gradient, auto* mean) {
      *mean += T(0.1) * (gradient - *mean);
      weight -= rate * tg::math::sign(*mean);
    };
  }
};

int main() {
  constexpr tg::Index steps = 1000;
  tg::StandaloneOptimizer optimizer(tg::Optimizer(tg::Adam{.lr = 0.05}).with({"offset"}, Signum{}),
                                    {.clip = 10});
  Line line{};
  for (tg::Index step = 1; step <= steps; ++step) {
    Line gradient{};
    for (const float x : {-1.0F, 0.0F, 1.0F}) {
      for (const float y : {-1.0F, 1.0F}) {
        const float error = line.slopes[0] * x + line.slopes[1] * y + line.offset - (2 * x - 3 * y + 1);
        gradient.slopes[0] += error * x;
        gradient.slopes[1] += error * y;
        gradient.offset += error;
      }
    }
    optimizer.optimizer().scale_rates(tg::cosine_schedule(step, /*warmup=*/10, steps));
    optimizer.step(line, gradient);
  }
  std::cout << "z = " << line.slopes[0] << " x + " << line.slopes[1] << " y + " << line.offset << '\n';
}
