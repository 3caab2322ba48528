#include "kernels/intensity.h"

#include <numeric>
#include <vector>

#include "base/crew.h"
#include "base/random.h"
#include "kernels/float_kernels.h"
#include "kernels/portable_math.h"
#include "kernels/summary.h"

namespace patchfeed {
namespace {

constexpr unsigned kNoiseBits = 12;
constexpr int kNoiseLevels = 1 << kNoiseBits;
constexpr int kMaxRadius = static_cast<int>(4 * kMaxBlurSigma) + 1;
constexpr int64_t kPiece = 512;

// The middles of equally likely slices of the standard normal distribution.
std::array<float, kNoiseLevels> normal_quantiles() {
  std::array<float, kNoiseLevels> quantiles{};
  double x = 0;
  for (int level = kNoiseLevels / 2; level < kNoiseLevels; ++level) {
    // Newton's method, on the series for the area from 0 to x divided by the density at x.
    for (int round = 0; round < 8; ++round) {
      double area = 0;
      double term = x;
      for (int odd = 3; term > 1e-15; odd += 2) area += std::exchange(term, term * x * x / odd);
      const double density = portable_exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
      x -= area - ((level + 0.5) / kNoiseLevels - 0.5) / density;
    }
    quantiles[level] = static_cast<float>(x);
    quantiles[kNoiseLevels - 1 - level] = -quantiles[level];
  }
  return quantiles;
}

void in_runs(std::span<float> values, FunctionRef<void(std::span<float>)> change) {
  split_range(std::ssize(values), 1, [&](int64_t first, int64_t end) { change(values.subspan(first, end - first)); });
}

// A patch seen as `outer` runs of `length` rows of `inner` values.
struct Lines {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// Visits each row with the start of its run, and its place in that.
void for_each_row(const Lines& lines, FunctionRef<void(int64_t, int64_t)> visit) {
  split_range(lines.outer * lines.length, lines.inner, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) visit((row - row % lines.length) * lines.inner, row % lines.length);
  });
}

// Filters along each of `axes` that is longer than 1, back and forth between the two buffers.
void filter_axes(std::span<float> values, const Coords& shape, std::span<float> spare, unsigned axes,
                 FunctionRef<void(int axis, const Lines&, const float*, float*)> filter) {
  float* from = values.data();
  float* to = spare.data();
  const Coords strides = c_strides(shape, 1);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1 || (axes >> axis & 1U) == 0) continue;
    filter(axis, {std::ssize(values) / shape[axis] / strides[axis], shape[axis], strides[axis]}, from, to);
    std::swap(from, to);
  }
  if (from == values.data()) return;
  in_runs(values,
          [&](std::span<float> run) { std::copy_n(from + (run.data() - values.data()), run.size(), run.data()); });
}

int radius_of(double sigma) { return static_cast<int>(std::floor(4 * sigma + 0.5)); }

// Returns the part of `room` that it fills.
std::span<const float> bell_weights(double sigma, std::span<float> room) {
  const int radius = radius_of(sigma);
  const auto bell = [&](int distance) { return portable_exp(-distance * distance / (2 * sigma * sigma)); };
  double total = 0;
  for (int k = -radius; k <= radius; ++k) total += bell(k);
  for (int k = -radius; k <= radius; ++k) room[k + radius] = static_cast<float>(bell(k) / total);
  return room.first(2 * radius + 1);
}

void blur_line(const float* line, int64_t length, std::span<const float> weights, float* out) {
  const int64_t radius = std::ssize(weights) / 2;
  std::array<float, kPiece + 2 * kMaxRadius> padded;
  std::array<const float*, 2 * kMaxRadius + 1> rows;
  for (size_t k = 0; k < weights.size(); ++k) rows[k] = &padded[k];
  for (int64_t first = 0; first < length; first += kPiece) {
    const int64_t count = std::min(kPiece, length - first);
    const int64_t from = std::max<int64_t>(0, first - radius);
    const int64_t to = std::min(length, first + count + radius);
    float* end = std::fill_n(padded.data(), from - (first - radius), line[0]);
    end = std::copy(line + from, line + to, end);
    std::fill_n(end, first + count + radius - to, line[length - 1]);
    float_kernels().combine({rows.data(), weights.size()}, weights.data(), line + first,
                            {out + first, static_cast<size_t>(count)});
  }
}

// The two voxels that place `j` of a coarsened axis comes from.
struct CoarseTap {
  CoarseTap() = default;
  CoarseTap(int64_t j, int64_t length, double factor) {
    const auto fine = static_cast<double>(length);
    const double coarse = std::max(1.0, std::nearbyint(fine * factor));
    const double place = std::clamp((static_cast<double>(j) + 0.5) * coarse / fine - 0.5, 0.0, coarse - 1);
    const double below = std::floor(place);
    from = static_cast<int64_t>((below + 0.5) * fine / coarse);
    to = static_cast<int64_t>((std::min(below + 1, coarse - 1) + 0.5) * fine / coarse);
    weights = {static_cast<float>(1 - (place - below)), static_cast<float>(place - below)};
  }

  int64_t from = 0;
  int64_t to = 0;
  std::array<float, 2> weights{};
};

void coarsen_rows(const Lines& lines, double factor, const float* from, float* to) {
  std::array<CoarseTap, kPiece> taps;
  std::array<std::array<float, kPiece>, 2> sides;
  for (int64_t first = 0; first < lines.length; first += kPiece) {
    const int64_t count = std::min(kPiece, lines.length - first);
    for (int64_t j = 0; j < count; ++j) taps[j] = {first + j, lines.length, factor};
    for (int64_t row = 0; row < lines.outer; ++row) {
      const float* line = from + row * lines.length;
      for (int64_t j = 0; j < count; ++j) {
        const float own = line[first + j];
        const float before = line[taps[j].from];
        const float after = line[taps[j].to];
        sides[0][j] = taps[j].weights[0] * (std::isnan(before) ? own : before);
        sides[1][j] = taps[j].weights[1] * (std::isnan(after) ? own : after);
      }
      constexpr std::array<float, 2> kBoth{1, 1};
      float_kernels().combine(std::array<const float*, 2>{sides[0].data(), sides[1].data()}, kBoth.data(), line + first,
                              {to + row * lines.length + first, static_cast<size_t>(count)});
    }
  }
}

}  // namespace

void add_noise(std::span<float> values, double sigma, uint64_t key) {
  static const std::array<float, kNoiseLevels> kQuantiles = normal_quantiles();
  constexpr int64_t kPerWord = 64 / kNoiseBits;
  const auto scale = static_cast<float>(sigma);
  split_range(ceil_div(std::ssize(values), kPerWord), kPerWord, [=](int64_t first, int64_t end) {
    for (int64_t nth = first; nth < end; ++nth) {
      uint64_t word = nth_word(key, nth);
      for (int64_t i = nth * kPerWord; i < std::min(std::ssize(values), (nth + 1) * kPerWord);
           ++i, word >>= kNoiseBits) {
        values[i] += scale * kQuantiles[word % kNoiseLevels];
      }
    }
  });
}

void change_brightness(std::span<float> values, double factor) {
  in_runs(values,
          [&](std::span<float> run) { float_kernels().rescale(run, {.multiply = static_cast<float>(factor)}); });
}

void add_offset(std::span<float> values, double offset) {
  in_runs(values, [&](std::span<float> run) { float_kernels().rescale(run, {.add = static_cast<float>(offset)}); });
}

void add_bias_field(std::span<float> values, const Coords& shape, FunctionRef<double(int64_t)> coefficient) {
  struct Term {
    Coords powers;
    double coefficient;
  };
  const int last = shape.rank() - 1;
  const Coords digits = Coords::filled(shape.rank(), 4);
  std::vector<Term> terms;
  for (int64_t number = 0; number < digits.product(); ++number) {
    const Coords powers = unravel(number, digits);
    if (std::reduce(powers.begin(), powers.end()) > 3) continue;
    terms.push_back({powers, coefficient(number) / std::numbers::ln2});
  }
  const auto step = [&](int axis) { return shape[axis] > 1 ? 2 / static_cast<double>(shape[axis] - 1) : 0; };
  const auto start = [&](int axis) { return shape[axis] > 1 ? -1.0F : 0.0F; };
  split_range(std::ssize(values) / shape[last], shape[last], [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      const Coords place = unravel(row * shape[last], shape);
      std::array<double, kMaxSpatialRank> at{};
      for (int axis = 0; axis < last; ++axis) at[axis] = start(axis) + static_cast<double>(place[axis]) * step(axis);
      std::array<float, 4> cubic{};
      for (const Term& term : terms) {
        double value = term.coefficient;
        for (int axis = 0; axis < last; ++axis) {
          for (int64_t k = 0; k < term.powers[axis]; ++k) value *= at[axis];
        }
        cubic[3 - term.powers[last]] += static_cast<float>(value);
      }
      float_kernels().shade(values.subspan(row * shape[last], shape[last]), cubic, start(last),
                            static_cast<float>(step(last)));
    }
  });
}

void change_contrast(std::span<float> values, double factor) {
  const Summary before = summarize(values);
  const auto mean = static_cast<float>(before.mean);
  in_runs(values, [&](std::span<float> run) {
    float_kernels().rescale(run, {.subtract = mean, .multiply = static_cast<float>(factor), .add = mean});
    float_kernels().rescale(run, {static_cast<float>(before.lowest), static_cast<float>(before.highest)});
  });
}

void change_gamma(std::span<float> values, double exponent, bool inverted) {
  const Summary before = summarize(values);
  const auto low = static_cast<float>(before.lowest);
  const auto high = static_cast<float>(before.highest);
  if (low == high) return;
  in_runs(values, [&](std::span<float> run) {
    float_kernels().rescale(run, {low, high, inverted ? high : low, inverted ? low - high : high - low});
    float_kernels().power(run, static_cast<float>(exponent));
  });
  const Summary after = summarize(values);
  const Rescale restore{.subtract = static_cast<float>(after.mean),
                        .divide = after.deviation() > 0 ? static_cast<float>(after.deviation()) : 1,
                        .multiply = static_cast<float>(inverted ? -before.deviation() : before.deviation()),
                        .add = static_cast<float>(before.mean)};
  in_runs(values, [&](std::span<float> run) { float_kernels().rescale(run, restore); });
}

void blur(std::span<float> values, const Coords& shape, std::span<const double> sigmas, std::span<float> spare) {
  unsigned axes = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) axes |= radius_of(sigmas[axis]) > 0 ? 1U << axis : 0;
  filter_axes(values, shape, spare, axes, [&](int axis, const Lines& lines, const float* from, float* to) {
    const int radius = radius_of(sigmas[axis]);
    std::array<float, 2 * kMaxRadius + 1> room{};
    const std::span<const float> weights = bell_weights(sigmas[axis], room);
    if (lines.inner == 1) {
      return split_range(lines.outer, lines.length, [&](int64_t first, int64_t end) {
        for (int64_t at = first * lines.length; at < end * lines.length; at += lines.length) {
          blur_line(from + at, lines.length, weights, to + at);
        }
      });
    }
    for_each_row(lines, [&](int64_t start, int64_t j) {
      std::array<const float*, 2 * kMaxRadius + 1> rows;
      for (int k = -radius; k <= radius; ++k) {
        rows[k + radius] = from + start + std::clamp<int64_t>(j + k, 0, lines.length - 1) * lines.inner;
      }
      float_kernels().combine({rows.data(), weights.size()}, weights.data(), rows[radius],
                              {to + start + j * lines.inner, static_cast<size_t>(lines.inner)});
    });
  });
}

void lower_resolution(std::span<float> values, const Coords& shape, double factor, std::span<float> spare,
                      unsigned axes) {
  filter_axes(values, shape, spare, axes, [&](int /*axis*/, const Lines& lines, const float* from, float* to) {
    if (lines.inner == 1) {
      return split_range(lines.outer, lines.length, [&](int64_t first, int64_t end) {
        coarsen_rows({end - first, lines.length, 1}, factor, from + first * lines.length, to + first * lines.length);
      });
    }
    for_each_row(lines, [&](int64_t start, int64_t j) {
      const auto row = [&](int64_t place) { return start + place * lines.inner; };
      const CoarseTap tap(j, lines.length, factor);
      float_kernels().combine(std::array{from + row(tap.from), from + row(tap.to)}, tap.weights.data(), from + row(j),
                              {to + row(j), static_cast<size_t>(lines.inner)});
    });
  });
}

}  // namespace patchfeed
