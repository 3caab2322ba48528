#pragma once

#include <cmath>
#include <numbers>
#include <utility>

// Functions for which libm's last bit depends on the CPU. These use only operations that IEEE 754 defines exactly.
namespace patchfeed {

// For |x| up to a few hundred.
inline double portable_exp(double x) {
  const double doublings = std::round(x / std::numbers::ln2);
  const double rest = x - doublings * std::numbers::ln2;
  double sum = 1;
  for (int term = 16; term > 0; --term) sum = 1 + sum * rest / term;
  return std::ldexp(sum, static_cast<int>(doublings));
}

// Exact at the multiples of 90 degrees.
inline std::pair<double, double> cosine_and_sine(double degrees) {
  const double quarters = std::round(degrees / 90);
  const double x = (degrees - quarters * 90) * (std::numbers::pi / 180);
  double cosine = 1;
  double sine = 1;
  for (int term = 18; term > 0; term -= 2) {
    cosine = 1 - cosine * x * x / (term * (term - 1));
    sine = 1 - sine * x * x / (term * (term + 1));
  }
  sine *= x;
  for (int turn = (static_cast<int>(quarters) % 4 + 4) % 4; turn > 0; --turn) cosine = -std::exchange(sine, cosine);
  return {cosine, sine};
}

}  // namespace patchfeed
