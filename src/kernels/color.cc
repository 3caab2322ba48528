// Highway compiles this file once for each instruction set, and picks one at run time.
#include "kernels/color.h"

#include <cmath>
#include <limits>

#include "base/crew.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/color.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vectors_inl.h"

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {

using Pixels = std::array<Vector, 3>;

// Unlike Min and Max, these treat signed zeros alike on every target.
HWY_INLINE Vector larger(Vector a, Vector b) { return hn::IfThenElse(hn::Gt(b, a), b, a); }
HWY_INLINE Vector smaller(Vector a, Vector b) { return hn::IfThenElse(hn::Lt(b, a), b, a); }
HWY_INLINE Vector brightest(const Pixels& in) { return larger(larger(in[0], in[1]), in[2]); }
HWY_INLINE Vector darkest(const Pixels& in) { return smaller(smaller(in[0], in[1]), in[2]); }

HWY_INLINE Pixels load_pixels(const Rgb& rgb, size_t j) {
  const size_t left = rgb[0].size() - j;
  return {load_up_to(&rgb[0][j], left), load_up_to(&rgb[1][j], left), load_up_to(&rgb[2][j], left)};
}

HWY_INLINE void store_channel(const Rgb& rgb, size_t channel, size_t j, const Pixels& in, Vector changed) {
  const auto is_finite = hn::IsFinite(hn::Add(hn::Add(in[0], in[1]), in[2]));
  store_up_to(hn::IfThenElse(is_finite, changed, in[channel]), &rgb[channel][j], rgb[0].size() - j);
}

// The hue is counted in sixths of the wheel.
void add_to_hue(const Rgb& rgb, float sixths) {
  for (size_t j = 0; j < rgb[0].size(); j += hn::Lanes(Floats())) {
    const Pixels in = load_pixels(rgb, j);
    const Vector value = brightest(in);
    const Vector chroma = hn::Sub(value, darkest(in));
    const Vector divisor = hn::IfThenElse(hn::Gt(chroma, all(0)), chroma, all(1));
    Vector hue = all(0);
    for (size_t c = 0; c < 3; ++c) {
      const Vector own = hn::Div(hn::Sub(in[(c + 1) % 3], in[(c + 2) % 3]), divisor);
      hue = hn::IfThenElse(hn::Eq(in[c], value), hn::Add(own, all(static_cast<float>(2 * c) + sixths)), hue);
    }
    for (size_t c = 0; c < 3; ++c) {
      Vector place = hn::Add(hue, all(static_cast<float>(5 - 2 * c)));
      place = hn::Sub(place, hn::Mul(hn::Floor(hn::Div(place, all(6))), all(6)));
      const Vector drop = clamped(smaller(place, hn::Sub(all(4), place)), all(0), all(1));
      store_channel(rgb, c, j, in, hn::Sub(value, hn::Mul(chroma, drop)));
    }
  }
}

void multiply_saturation(const Rgb& rgb, float factor) {
  for (size_t j = 0; j < rgb[0].size(); j += hn::Lanes(Floats())) {
    const Pixels in = load_pixels(rgb, j);
    const Vector value = brightest(in);
    const Vector chroma = hn::Sub(value, darkest(in));
    // A grey's quotient is infinite or NaN, and then loses both comparisons.
    const Vector own = smaller(all(factor), larger(all(1), hn::Div(value, chroma)));
    for (size_t c = 0; c < 3; ++c) store_channel(rgb, c, j, in, hn::Sub(value, hn::Mul(hn::Sub(value, in[c]), own)));
  }
}

// Channel c gains mixing[c] . (the three densities, 1) in density, all in powers of 2.
void mix_densities(const Rgb& rgb, const std::array<std::array<float, 4>, 3>& mixing, float white) {
  // Black has no finite density.
  constexpr float kLeastLight = 1.0F / 255;
  for (size_t j = 0; j < rgb[0].size(); j += hn::Lanes(Floats())) {
    const Pixels in = load_pixels(rgb, j);
    Pixels densities;
    for (size_t c = 0; c < 3; ++c) {
      densities[c] = hn::Neg(binary_log(smaller(all(1), larger(all(kLeastLight), hn::Div(in[c], all(white))))));
    }
    for (size_t c = 0; c < 3; ++c) {
      Vector gain = all(mixing[c][3]);
      for (size_t from = 0; from < 3; ++from) gain = hn::Add(gain, hn::Mul(densities[from], all(mixing[c][from])));
      store_channel(rgb, c, j, in, smaller(hn::Mul(in[c], two_to_the(hn::Neg(gain))), larger(all(white), in[c])));
    }
  }
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace patchfeed {
namespace {

HWY_EXPORT(add_to_hue);
HWY_EXPORT(multiply_saturation);
HWY_EXPORT(mix_densities);

using Square = std::array<std::array<double, 3>, 3>;

// Ruifrok and Johnston's densities of haematoxylin, eosin and DAB in red, green and blue.
constexpr Square kStains{{{0.65, 0.70, 0.29}, {0.07, 0.99, 0.11}, {0.27, 0.57, 0.78}}};

Square inverse_of(const Square& m) {
  const auto cofactor = [&](size_t i, size_t j) {
    return m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
           m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
  };
  const double determinant = m[0][0] * cofactor(0, 0) + m[0][1] * cofactor(0, 1) + m[0][2] * cofactor(0, 2);
  Square inverse{};
  for (size_t i = 0; i < 3; ++i) {
    for (size_t j = 0; j < 3; ++j) inverse[j][i] = cofactor(i, j) / determinant;
  }
  return inverse;
}

void in_runs_of_pixels(const Rgb& rgb, FunctionRef<void(const Rgb&)> change) {
  split_range(std::ssize(rgb[0]), 3, [&](int64_t first, int64_t end) {
    change(
        {rgb[0].subspan(first, end - first), rgb[1].subspan(first, end - first), rgb[2].subspan(first, end - first)});
  });
}

}  // namespace

void turn_hue(const Rgb& rgb, double turns) {
  in_runs_of_pixels(rgb, [&](const Rgb& run) { HWY_DYNAMIC_DISPATCH(add_to_hue)(run, static_cast<float>(6 * turns)); });
}

void change_saturation(const Rgb& rgb, double factor) {
  in_runs_of_pixels(rgb, [&](const Rgb& run) {
    HWY_DYNAMIC_DISPATCH(multiply_saturation)(run, static_cast<float>(factor));
  });
}

void change_stains(const Rgb& rgb, const std::array<double, 3>& factors, const std::array<double, 3>& offsets,
                   double white) {
  const Square unmixing = inverse_of(kStains);
  std::array<std::array<float, 4>, 3> mixing{};
  for (size_t c = 0; c < 3; ++c) {
    for (size_t from = 0; from < 4; ++from) {
      double sum = 0;
      for (size_t stain = 0; stain < 3; ++stain) {
        const double gain =
            from < 3 ? unmixing[from][stain] * (factors[stain] - 1) : offsets[stain] / std::numbers::ln2;
        sum += gain * kStains[stain][c];
      }
      mixing[c][from] = static_cast<float>(sum);
    }
  }
  in_runs_of_pixels(rgb, [&](const Rgb& run) {
    HWY_DYNAMIC_DISPATCH(mix_densities)(run, mixing, static_cast<float>(white));
  });
}

}  // namespace patchfeed
#endif
