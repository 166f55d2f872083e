// A small U-Net learns to find the discs in noisy pictures that also have squares, in a fraction of the
// memory that its activations would take.
#include <iostream>
#include <random>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Index, tg::Slide, tg::Value, tg::Window;

struct Batch : tg::Dim<"batch"> {};
struct Height : tg::Dim<"height"> {};
struct Width : tg::Dim<"width"> {};
struct Rows : tg::Dim<"rows"> {};  // at half the resolution
struct Columns : tg::Dim<"columns"> {};
struct Kh : tg::Dim<"kh", 3> {};
struct Kw : tg::Dim<"kw", 3> {};
struct Sh : tg::Dim<"sh", 2> {};
struct Sw : tg::Dim<"sw", 2> {};
struct Thin : tg::Dim<"thin", 8> {};
struct Thick : tg::Dim<"thick", 16> {};
struct Joined : tg::Dim<"joined", 16> {};
struct Group : tg::Dim<"group", 4> {};

using Pictures = Value<f32, Batch, Height, Width>;

struct UNet {
  BOOST_HANA_DEFINE_STRUCT(UNet, (Value<f32, Kh, Kw, Thin>, first), (Value<f32, Thin>, first_bias),
                           (Value<f32, Kh, Kw, Thin, Thick>, bottom), (Value<f32, Thick>, gain),
                           (Value<f32, Thick>, bias), (Value<f32, Sh, Sw, Thick, Thin>, up),
                           (Value<f32, Kh, Kw, Joined>, last), (Value<f32>, last_bias));
};

constexpr Pictures logits(const UNet& w, Pictures x) {
  constexpr Window<Slide<Height, Kh>, Slide<Width, Kw>> fine{.padding = 1};
  constexpr Window<Slide<Rows, Kh>, Slide<Columns, Kw>> coarse{.dilation = 2, .padding = 2};
  constexpr Window<Slide<Height, Sh, Rows>, Slide<Width, Sw, Columns>> halving{.stride = 2};
  constexpr Window<Slide<Rows, Sh, Height>, Slide<Columns, Sw, Width>> doubling{.stride = 2};
  const auto skip = tg::leaky_relu(tg::conv(x, w.first, fine) + w.first_bias);
  const auto low = tg::conv<Thin>(tg::max_pool(skip, halving), w.bottom, coarse);
  const auto normal = tg::silu(tg::group_norm<Thick, Group, Rows, Columns>(low, w.gain, w.bias));
  const auto both = tg::concat<Joined, Thin, Thin>(skip, tg::conv_transpose<Thick>(normal, w.up, doubling));
  return tg::conv<Joined>(both, w.last, fine) + w.last_bias;
}

/// The loss, and the overlap of the pixels that it marks with the true ones.
constexpr auto loss(const UNet& w, Pictures x, Pictures discs) {
  const Pictures scores = logits(w, x);
  const auto found = scores > 0;
  const auto shared = tg::sum(discs * found);
  const auto overlap = shared / (tg::sum(discs) + tg::sum(tg::cast<f32>(found)) - shared);
  return std::tuple{tg::binary_cross_entropy_with_logits(scores, discs), overlap};
}

constexpr Index batch = 4, side = 32;
using Images = tg::Tensor<f32, Batch, Height, Width>;

/// A disc in one half of each picture, and a hollow square in the other.
void draw(Images& x, Images& discs, std::mt19937& random) {
  std::normal_distribution<f32> noise(0, 0.3F);
  std::uniform_int_distribution<Index> down(6, side - 7), across(6, side / 2 - 6);
  for (Index n = 0; n < batch; ++n) {
    const Index disc_y = down(random), disc_x = across(random) + n % 2 * side / 2;
    const Index square_y = down(random), square_x = across(random) + (1 - n % 2) * side / 2;
    for (Index i = 0; i < side; ++i) {
      for (Index j = 0; j < side; ++j) {
        const bool in_disc = std::hypot(i - disc_y, j - disc_x) < 5;
        const bool in_square = std::max(std::abs(i - square_y), std::abs(j - square_x)) / 2 == 2;
        discs(n, i, j) = in_disc ? 1 : 0;
        x(n, i, j) = (in_disc || in_square ? 1.0F : 0.0F) + noise(random);
      }
    }
  }
}

int main() {
  tg::Weights<UNet> weights;
  tg::initialize<logits>(weights, /*seed=*/1, {.scheme = tg::Init::kaiming_normal});
  const tg::Options options{.sizes = {tg::size<Batch>(batch), tg::size<Height>(side), tg::size<Width>(side)},
                            .budget = tg::Budget("30%")};
  auto trainer = tg::bind<loss>(weights, tg::Adam{.lr = 0.01}, options);
  std::cout << trainer.plan().summary;

  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same pictures in every run
  Images x({batch, side, side}), discs({batch, side, side});
  f32 overlap = 0;
  for (int step = 0; step <= 200; ++step) {
    draw(x, discs, random);
    trainer.step(x, discs);
    const auto [value, share] = trainer.results();
    overlap = share();
    if (step % 50 == 0)
      std::cout << "step " << step << ": loss " << value() << ", overlap " << overlap << '\n';
  }
  return overlap > 0.85 ? EXIT_SUCCESS : EXIT_FAILURE;
}
