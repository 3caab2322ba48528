#include "inspection/starter.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "catalog/discovery.h"
#include "catalog/problem.h"
#include "catalog/viewpoint.h"
#include "inspection/evenness.h"

namespace patchfeed {
namespace {

constexpr size_t kMostSubjectsRead = 500;

// One subject's: each of the layout's images, then its label if it has one.
using Headers = std::vector<ArrayInfo>;

std::vector<std::string> patterns_of(const Layout& layout) {
  std::vector<std::string> patterns = layout.images;
  if (!layout.label.empty()) patterns.push_back(layout.label);
  return patterns;
}

void find_subjects(Storage& storage, Starter& starter, Reporter& reporter) {
  std::vector<Unpaired> unpaired;
  starter.ids = discover_subjects(
      storage, {{"image", patterns_of(starter.layout)}}, [&] { reporter.progress("listing files", 0, 0); }, {},
      &unpaired);
  starter.unpaired.clear();
  for (const Unpaired& one : unpaired) starter.unpaired.push_back(one.id);
}

// Notes the usable subjects too.
std::vector<Headers> read_headers(Storage& storage, Starter& starter, Reporter& reporter) {
  const Layout& layout = starter.layout;
  const std::vector<std::string>& ids = starter.ids;
  std::set<std::string> faulty(starter.unpaired.begin(), starter.unpaired.end());
  std::vector<Headers> all;
  std::string fault;
  const size_t count = std::min(ids.size(), kMostSubjectsRead);
  for (size_t nth = 0; nth < count; ++nth) {
    reporter.progress("reading headers", static_cast<int64_t>(nth), static_cast<int64_t>(count));
    const std::string& id = ids[nth * ids.size() / count];
    const bool opens = attempt(
        {}, [&](const Problem& problem) { fault = problem.message; },
        [&] {
          Headers headers;
          for (const std::string& pattern : patterns_of(layout)) {
            const auto volume = open_volume(storage, fill_in(storage.roots, pattern, id));
            if (volume->info().checked_bytes(volume->name()) == 0 || volume->info().shape.rank() == 0) {
              fail(ErrorCode::kData, "{}: has no voxels; replace or remove it", volume->name());
            }
            headers.push_back(volume->info());
          }
          all.push_back(std::move(headers));
        });
    if (!opens) faulty.insert(id);
  }
  if (all.empty()) throw Error(ErrorCode::kData, fault);
  std::ranges::set_difference(ids, faulty, std::back_inserter(starter.usable));
  return all;
}

// What `value` gives most often for the subjects.
template <typename Value>
auto commonest(const std::vector<Headers>& all, Value value) {
  std::map<decltype(value(all.front())), int64_t> counts;
  for (const Headers& headers : all) ++counts[value(headers)];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

// The last `rank` that are not the channel's, or as many as there are.
std::vector<int> spatial_axes(const ArrayInfo& info, size_t rank) {
  std::vector<int> axes;
  for (int axis = info.shape.rank() - 1; axis >= 0 && axes.size() < rank; --axis) {
    if (axis != info.channel_axis) axes.insert(axes.begin(), axis);
  }
  return axes;
}

Coords spatial_shape(const ArrayInfo& info, size_t rank) {
  Coords shape;
  for (const int axis : spatial_axes(info, rank)) shape.push_back(info.shape[axis]);
  return shape;
}

// Where the label's shape is the image's less its last axis, that is the channel.
void find_last_channels(std::vector<Headers>& all, size_t rank, Starter& starter) {
  const auto is_last = [&](const Headers& headers) {
    const ArrayInfo& image = headers.front();
    const Coords label = spatial_shape(headers.back(), rank);
    return !image.channel_axis && image.shape.rank() == label.rank() + 1 && spatial_shape(image, rank) != label &&
           std::equal(label.begin(), label.end(), image.shape.begin());
  };
  if (starter.layout.images.size() > 1 || !commonest(all, is_last)) return;
  starter.image_axes = std::string("zyxc").substr(3 - rank);
  for (Headers& headers : all) headers.front().channel_axis = headers.front().shape.rank() - 1;
}

// Keeps the images that mostly have the shape of the label, or else of the first. False if that is all of them.
bool drop_other_grids(std::vector<Headers>& all, size_t rank, Layout& layout) {
  std::vector<size_t> dropped;
  for (size_t i = layout.images.size(); i-- > 0;) {
    const auto fits = [&](const Headers& headers) {
      return spatial_shape(headers[i], rank) ==
             spatial_shape(layout.label.empty() ? headers.front() : headers.back(), rank);
    };
    if (!commonest(all, fits)) dropped.push_back(i);
  }
  if (dropped.size() == layout.images.size()) dropped.pop_back();
  for (const size_t i : dropped) {
    layout.notes.push_back(layout.images[i] + ": left out, since its shape is not the others'");
    layout.images.erase(layout.images.begin() + static_cast<ptrdiff_t>(i));
    for (Headers& headers : all) headers.erase(headers.begin() + static_cast<ptrdiff_t>(i));
  }
  return !dropped.empty();
}

std::string common_orientation(const std::vector<Headers>& all) {
  const auto letters = [](const ArrayInfo& info) { return info.affine ? orientation_of(*info.affine) : ""; };
  // With `orientation`, even a label's placeholder of a header has to agree.
  const auto is_clear = [&](const Headers& headers) {
    const auto agrees = [&](const ArrayInfo& info) {
      return !info.affine || letters(info) == letters(headers.front());
    };
    return !letters(headers.front()).empty() && std::ranges::all_of(headers, agrees);
  };
  if (!std::ranges::all_of(all, is_clear)) return "";
  return commonest(all, [&](const Headers& headers) { return letters(headers.front()); });
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

// For each spatial axis after `orientation`, the array's.
std::vector<int> oriented_axes(const ArrayInfo& info, size_t rank, const std::string& orientation) {
  const std::vector<int> stored = spatial_axes(info, rank);
  std::vector<int> axes = stored;
  const auto world = [](char letter) { return std::string_view("RLAPSI").find(letter) / 2; };
  for (size_t to = 0; to < orientation.size(); ++to) {
    const std::string own = orientation_of(*info.affine);
    axes[2 - to] = stored[2 - (std::ranges::find(own, world(orientation[to]), world) - own.begin())];
  }
  return axes;
}

void choose_grid(const std::vector<Headers>& all, size_t rank, Starter& starter) {
  std::vector<std::vector<double>> lengths(rank);
  std::vector<std::vector<double>> steps(rank);
  bool has_spacing = true;
  for (const Headers& headers : all) {
    const ArrayInfo& info = headers.front();
    const std::vector<int> axes = oriented_axes(info, rank, starter.orientation);
    for (size_t i = 0; i < rank; ++i) {
      lengths[i].push_back(static_cast<double>(info.shape[axes[i]]));
      steps[i].push_back(info.spacing.empty() ? 0 : info.spacing[axes[i]]);
      has_spacing = has_spacing && steps[i].back() > 0;
    }
  }
  for (size_t i = 0; i < rank && has_spacing; ++i) {
    const double usual = starter.spacing.emplace_back(median(steps[i]));
    for (size_t subject = 0; subject < all.size(); ++subject) {
      starter.spacing_differs |= std::abs(std::log(steps[i][subject] / usual)) > kSpacingTolerance;
      lengths[i][subject] = std::clamp(std::round(lengths[i][subject] * steps[i][subject] / usual), 1.0, 1e12);
    }
  }
  for (const std::vector<double>& on_axis : lengths) {
    const double usual = median(on_axis);
    starter.median_shape.push_back(std::llround(usual));
    // All subjects hold the patch, unless that would halve it for the sake of a few.
    const double least = *std::ranges::min_element(on_axis);
    starter.patch.push_back(std::llround(least >= usual / 2 ? least : usual));
  }
}

// Lengths that a network can halve a few times, cut down to about equal extents in the world.
void trim_patch(Starter& starter) {
  Coords& patch = starter.patch;
  const auto step = [](int64_t length) { return length > 32 ? 16 : length > 8 ? 8 : 1; };
  const int64_t most_voxels = patch.rank() == 3 ? 128 * 128 * 128 : 512 * 512;
  for (int axis = 0; axis < patch.rank(); ++axis) {
    patch[axis] = std::min(patch[axis] / step(patch[axis]) * step(patch[axis]), int64_t{4096});
  }
  const auto extent = [&](int axis) {
    return patch[axis] == 1 ? 0
                            : static_cast<double>(patch[axis]) * (starter.spacing.empty() ? 1 : starter.spacing[axis]);
  };
  while (patch.product() > most_voxels) {
    int longest = 0;
    for (int axis = 1; axis < patch.rank(); ++axis) longest = extent(axis) > extent(longest) ? axis : longest;
    patch[longest] -= step(patch[longest]);
  }
}

DType label_dtype(const std::vector<Headers>& all, int64_t highest_listed) {
  if (highest_listed >= 0 && highest_listed <= UINT8_MAX) return DType::kUInt8;
  const auto is_byte = [](const Headers& headers) {
    const DType dtype = headers.back().encoding.value_dtype();
    return dtype == DType::kUInt8 || dtype == DType::kBool;
  };
  return std::ranges::all_of(all, is_byte) ? DType::kUInt8 : DType::kInt64;
}

}  // namespace

Starter choose_starter(Storage& storage, Layout layout, Reporter& reporter) {
  Starter starter{std::move(layout)};
  find_subjects(storage, starter, reporter);
  std::vector<Headers> all = read_headers(storage, starter, reporter);
  const bool labelled = !starter.layout.label.empty();
  const size_t rank = commonest(all, [&](const Headers& headers) {
    return std::min(spatial_axes(headers.front(), 3).size(), labelled ? spatial_axes(headers.back(), 3).size() : 3);
  });
  if (labelled) find_last_channels(all, rank, starter);
  if (!starter.layout.images_are_certain && drop_other_grids(all, rank, starter.layout))
    find_subjects(storage, starter, reporter);
  std::erase_if(all, [&](const Headers& headers) { return spatial_axes(headers.front(), rank).size() != rank; });
  if (all.empty() || rank == 0) {
    fail(ErrorCode::kData, "{}: has no spatial axes in common; write the sources by hand",
         starter.layout.images.front());
  }
  if (rank == 3) starter.orientation = common_orientation(all);
  choose_grid(all, rank, starter);
  trim_patch(starter);
  if (labelled) starter.label_dtype = label_dtype(all, starter.layout.described.highest_label);
  return starter;
}

}  // namespace patchfeed
