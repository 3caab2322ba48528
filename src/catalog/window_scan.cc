// A plane is all of the voxels at one place on the first axis. Each of its voxels keeps a sum over the last planes, and
// sliding sums along the other axes turn those into the windows' counts.
#include "catalog/window_scan.h"

#include <algorithm>

#include "kernels/converter.h"

namespace patchfeed {
namespace {

int64_t plane_voxels(const Box& sampled) { return sampled.size.product() / sampled.size[0]; }

// Windows that overhang may outnumber the voxels.
int64_t most_sums(const Box& sampled, const Windows& windows) {
  int64_t sums = 1;
  for (int axis = 1; axis < sampled.rank(); ++axis) sums *= std::max(sampled.size[axis], windows.starts.size[axis]);
  return sums;
}

// The planes that must be remembered until they leave the window.
int64_t ring_planes(const Box& sampled, const Windows& windows) { return std::min(windows.size[0], sampled.size[0]); }

class WindowScan {
 public:
  WindowScan(const Box& sampled, const Windows& windows, int64_t least, RunSink visit)
      : sampled_(sampled),
        windows_(windows),
        least_(least),
        visit_(visit),
        voxels_(plane_voxels(sampled)),
        room_(most_sums(sampled, windows)),
        memory_(Mapping::anonymous(window_scan_bytes(sampled, windows))),
        sums_(reinterpret_cast<uint32_t*>(memory_.data())),
        ring_(reinterpret_cast<uint8_t*>(sums_ + voxels_ + 2 * room_)) {}

  // Takes the next voxels in C order.
  void add(const std::byte* flags, int64_t count) {
    while (count > 0) {
      const int64_t part = std::min(count, voxels_ - done_);
      uint8_t* const bits = bits_of(plane_);
      const auto bit = static_cast<unsigned>(slot_of(plane_) % 8);
      for (int64_t i = 0; i < part; ++i) {
        const uint32_t counts = flags[i] != std::byte{0} ? 1 : 0;
        bits[done_ + i] |= counts << bit;
        sums_[done_ + i] += counts;
      }
      flags += part;
      count -= part;
      done_ += part;
      if (done_ == voxels_) end_plane();
    }
  }

  void finish() {
    while (start_of_window() < windows_.starts.end(0)) end_plane();
    if (run_start_ >= 0) visit_(run_start_, rank_ - run_start_);
  }

 private:
  [[nodiscard]] int64_t slot_of(int64_t plane) const { return plane % ring_planes(sampled_, windows_); }
  // Eight planes share their bytes.
  [[nodiscard]] uint8_t* bits_of(int64_t plane) const { return ring_ + slot_of(plane) / 8 * voxels_; }
  // Of the windows that end in the current plane.
  [[nodiscard]] int64_t start_of_window() const { return sampled_.start[0] + plane_ - windows_.size[0] + 1; }

  void end_plane() {
    const int64_t start = start_of_window();
    if (start >= windows_.starts.start[0] && start < windows_.starts.end(0)) judge(start);
    if (const int64_t leaving = start - sampled_.start[0]; leaving >= 0 && leaving < sampled_.size[0]) {
      uint8_t* const bits = bits_of(leaving);
      const auto bit = static_cast<unsigned>(slot_of(leaving) % 8);
      for (int64_t i = 0; i < voxels_; ++i) {
        sums_[i] -= bits[i] >> bit & 1U;
        bits[i] &= ~(1U << bit);
      }
    }
    ++plane_;
    done_ = 0;
  }

  // `from` is [outer, voxels on the axis, inner], and `to` is [outer, windows on the axis, inner].
  void slide(int axis, int64_t outer, int64_t inner, const uint32_t* from, uint32_t* to) const {
    const int64_t length = sampled_.size[axis];
    const int64_t size = windows_.size[axis];
    const int64_t first = windows_.starts.start[axis] - sampled_.start[axis];
    for (int64_t line = 0; line < outer; ++line, from += length * inner) {
      const auto add_row = [&](int64_t row, uint32_t factor) {
        if (row < 0 || row >= length) return;
        for (int64_t i = 0; i < inner; ++i) to[i] += factor * from[row * inner + i];
      };
      std::fill_n(to, inner, 0);
      for (int64_t row = std::max<int64_t>(first, 0); row < std::min(first + size, length); ++row) add_row(row, 1);
      to += inner;
      for (int64_t start = first + 1; start < first + windows_.starts.size[axis]; ++start, to += inner) {
        for (int64_t i = 0; i < inner; ++i) to[i] = to[i - inner];
        add_row(start + size - 1, 1);
        add_row(start - 1, UINT32_MAX);  // which is -1, as the sums wrap
      }
    }
  }

  void judge(int64_t start) {
    uint32_t* counts = sums_ + voxels_;
    uint32_t* other = counts + room_;
    std::copy_n(sums_, voxels_, counts);
    int64_t outer = 1;
    int64_t inner = voxels_;
    for (int axis = 1; axis < sampled_.rank(); ++axis) {
      inner /= sampled_.size[axis];
      slide(axis, outer, inner, counts, other);
      std::swap(counts, other);
      outer *= windows_.starts.size[axis];
    }
    Box plane = windows_.starts;
    plane.start[0] = start;
    plane.size[0] = 1;
    if (windows_.hole.rank() > 0 && !intersect(windows_.hole, plane).empty()) {
      const MutableView all{reinterpret_cast<std::byte*>(counts), plane, c_strides(plane.size, sizeof(uint32_t))};
      fill(all.slice(intersect(windows_.hole, plane)), DType::kUInt32, 0);
    }
    for (int64_t i = 0; i < outer; ++i, ++rank_) {
      if ((counts[i] >= least_) == (run_start_ >= 0)) continue;
      if (run_start_ >= 0) visit_(run_start_, rank_ - run_start_);
      run_start_ = run_start_ < 0 ? rank_ : -1;
    }
  }

  const Box& sampled_;
  const Windows& windows_;
  int64_t least_;
  RunSink visit_;
  int64_t voxels_;  // in a plane
  int64_t room_;
  Mapping memory_;
  uint32_t* sums_;  // a plane of them, and then two buffers of room_
  uint8_t* ring_;
  int64_t plane_ = 0;
  int64_t done_ = 0;  // of that plane
  int64_t rank_ = 0;
  int64_t run_start_ = -1;
};

}  // namespace

int64_t window_scan_bytes(const Box& sampled, const Windows& windows) {
  return (4 + ceil_div(ring_planes(sampled, windows), 8)) * plane_voxels(sampled) + 8 * most_sums(sampled, windows);
}

void scan_windows(const TargetReader& targets, const Subject& subject, const Windows& windows, int64_t least,
                  Budget& budget, Advance advance, RunSink visit) {
  WindowScan scan(subject.sampled, windows, least, visit);
  targets.scan(subject, Voxels::kStream, budget, advance,
               [&](const std::byte* flags, int64_t count) { scan.add(flags, count); });
  scan.finish();
}

}  // namespace patchfeed
