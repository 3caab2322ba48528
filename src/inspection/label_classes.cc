#include "inspection/label_classes.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "catalog/composed_label.h"
#include "formats/drawing.h"
#include "formats/text_fields.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

constexpr size_t kMostClasses = 1024;
constexpr size_t kMostColors = 256;
// QuPath's class for the outline of the part that is worked on.
constexpr const char* kQuPathRegion = "Region*";

bool succeeds(FunctionRef<void()> step) {
  return attempt(
      {}, [](const Problem&) {}, step);
}

int64_t voxels_in(const Runs& runs) {
  int64_t count = 0;
  for (const auto& [first, end] : runs) count += end - first;
  return count;
}

int64_t overlap_of(const Runs& a, const Runs& b) {
  int64_t count = 0;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size(); ++(a[i].second < b[j].second ? i : j)) {
    count += std::max<int64_t>(0, std::min(a[i].second, b[j].second) - std::max(a[i].first, b[j].first));
  }
  return count;
}

// For each class, how many larger ones hold most of it. A class must have a higher label than those, or be lost.
class Nesting {
 public:
  // The masks of one subject.
  void add(const std::map<std::string, Runs>& masks) {
    for (const auto& [name, runs] : masks) {
      const int64_t size = voxels_in(runs);
      for (const auto& [other, around] : masks) {
        if (size == 0 || voxels_in(around) <= size) continue;
        const int64_t shared = overlap_of(runs, around);
        if (2 * shared > size) holders_[name].insert(other);
        overlaps_ |= shared > 0;
      }
    }
  }

  [[nodiscard]] bool overlaps() const { return overlaps_; }
  [[nodiscard]] bool allows(const std::map<std::string, int64_t>& labels) const {
    return std::ranges::all_of(holders_, [&](const auto& entry) {
      return std::ranges::all_of(entry.second,
                                 [&](const std::string& holder) { return labels.at(holder) < labels.at(entry.first); });
    });
  }

  // From 1, in the given order but for nesting.
  [[nodiscard]] std::map<std::string, int64_t> number(std::vector<std::string> names) const {
    std::map<std::string, size_t> depths;
    for (const std::string& name : names)
      depths[name] = has_word(name, {"body", "external", "skin", "outline", "unclassified"}) ? 0 : 1;
    // Subjects may contradict each other, so this is bounded.
    for (int round = 0; round < 8; ++round) {
      for (const auto& [name, holders] : holders_) {
        for (const std::string& holder : holders) depths[name] = std::max(depths[name], depths[holder] + 1);
      }
    }
    std::ranges::stable_sort(names, {},
                             [&](const std::string& name) { return std::pair(name == kQuPathIgnore, depths[name]); });
    std::map<std::string, int64_t> labels;
    for (const std::string& name : names) labels.emplace(name, labels.size() + 1);
    return labels;
  }

 private:
  std::map<std::string, std::set<std::string>> holders_;
  bool overlaps_ = false;
};

class ClassChooser {
 public:
  ClassChooser(Storage& storage, const Examined& label, const std::string& image, const Roster& roster,
               SourceSpec& source, std::vector<std::string>& notes, Reporter& reporter)
      : storage_(storage),
        label_(label),
        image_(image),
        roster_(roster),
        source_(source),
        notes_(notes),
        reporter_(reporter) {}

  void choose() {
    const ArrayInfo& info = label_.info();
    if (!label_.candidate.classes.empty()) return number_masks();
    const auto names_segments = [](const ValueSample& one) { return one.is_drawing || !one.info->segments.empty(); };
    if (std::ranges::any_of(label_.samples, names_segments)) return number_segments();
    if (info.encoding.value_dtype() != DType::kUInt8) return;
    const auto is_coloured = [&](const ValueSample& one) {
      const std::optional<int> axis = channel_axis(*one.info);
      return axis && one.info->shape[*axis] > 1 && one.info->shape[*axis] <= 4;
    };
    const bool is_lossy = lowercase(info.format + info.codec).find("jpeg") != std::string::npos;
    if (is_lossy || std::ranges::any_of(label_.samples, is_coloured)) return number_colors();
    std::set<double> values;
    for (const ValueSample& one : label_.samples) values.insert(one.values.begin(), one.values.end());
    const auto has_few = [](const ValueSample& one) { return !one.values.empty(); };
    if (values == std::set<double>{0, 255} && std::ranges::all_of(label_.samples, has_few)) source_.remap = {{255, 1}};
  }

 private:
  [[nodiscard]] std::optional<int> channel_axis(const ArrayInfo& info) const {
    if (source_.axes.empty()) return info.channel_axis;
    return source_.axes.find('c') == std::string::npos ? std::nullopt
                                                       : std::optional(static_cast<int>(source_.axes.find('c')));
  }

  [[nodiscard]] ArrayName name_for(const std::string& path, const Selected& subject) const {
    return locate(storage_.roots, path, subject.id, subject.keys).name;
  }

  [[nodiscard]] std::shared_ptr<Volume> open_drawn(const ArrayName& name, const Selected& subject) const {
    std::shared_ptr<Volume> volume = open_volume(storage_, name);
    if (image_.empty() || dynamic_cast<const Drawing*>(volume.get()) == nullptr) return volume;
    const std::unique_ptr<Volume> image = open_volume(storage_, name_for(image_, subject));
    Coords axes;
    for (int axis = 0; axis < image->info().shape.rank(); ++axis) {
      if (axis != image->info().channel_axis) axes.push_back(axis);
    }
    return drawn_on(volume, *image, axes);
  }

  void take(std::map<std::string, int64_t> labels, const Nesting& nesting) {
    source_.classes = std::move(labels);
    if (nesting.overlaps()) notes_.push_back(label_.name + ": some classes overlap; there the higher label wins");
  }

  void number_masks() {
    const std::vector<std::string>& names = label_.candidate.classes;
    Nesting nesting;
    for (const Selected& subject : roster_.some(names.size() > 16 ? 1 : 3)) {
      const ArrayName pattern = name_for(label_.candidate.path, subject);
      std::map<std::string, Runs> masks;
      for (const std::string& name : names) {
        reporter_.progress("reading masks", std::ssize(masks), std::ssize(names));
        succeeds([&] { masks[name] = runs_of(*open_drawn({with_class(pattern.file, name), pattern.inner}, subject)); });
      }
      nesting.add(masks);
    }
    take(nesting.number(names), nesting);
  }

  // Every file is opened, since a stream refuses a name that the spec lacks.
  void number_segments() {
    std::vector<std::string> names;
    std::map<std::string, std::string> spellings;  // by segment_key
    std::map<std::string, int64_t> own;
    std::vector<std::pair<size_t, Selected>> layered;  // with their counts of segments
    bool numbers_agree = true;
    const std::vector<Selected> subjects = roster_.some(roster_.subjects.size());
    for (int64_t done = 0; const Selected& subject : subjects) {
      reporter_.progress("reading segments", done++, std::ssize(subjects));
      std::vector<Segment> segments;
      succeeds(
          [&] { segments = segments_of(open_volume(storage_, name_for(label_.candidate.path, subject))->info()); });
      for (const Segment& segment : segments) {
        const auto [spelling, is_new] = spellings.try_emplace(segment_key(segment.name), segment.name);
        if (is_new) names.push_back(segment.name);
        numbers_agree &= own.try_emplace(spelling->second, segment.value).first->second == segment.value;
        numbers_agree &= segment.value > 0 && segment.value <= UINT16_MAX;
      }
      if (std::ranges::any_of(segments, &Segment::layer)) layered.emplace_back(segments.size(), subject);
    }
    if (names.size() > kMostClasses) {
      fail(ErrorCode::kData,
           "{}: its files name over {} segments; write the spec by hand, with the classes that you want",
           label_.candidate.path, kMostClasses);
    }
    std::ranges::stable_sort(layered, std::greater(), [](const auto& one) { return one.first; });
    Nesting nesting;
    for (size_t i = 0; i < std::min<size_t>(layered.size(), 3); ++i) {
      succeeds([&] { nesting.add(masks_of(layered[i].second, spellings)); });
    }
    std::set<int64_t> values;
    for (const auto& [name, value] : own) values.insert(value);
    const bool keeps_own = numbers_agree && values.size() == own.size() && nesting.allows(own);
    // A file numbers its polygons' classes by their names alone, whatever they mean.
    const bool has_roles = own.contains(kQuPathIgnore) || own.contains(kQuPathRegion) || own.contains("unclassified");
    const bool has_region = names.size() > 1 && std::erase(names, kQuPathRegion) > 0;
    take(keeps_own && !has_roles ? own : nesting.number(names), nesting);
    if (has_region) source_.classes.emplace(kQuPathRegion, 0);
  }

  std::map<std::string, Runs> masks_of(const Selected& subject, const std::map<std::string, std::string>& spellings) {
    const std::shared_ptr<Volume> volume = open_drawn(name_for(label_.candidate.path, subject), subject);
    std::map<std::string, Runs> masks;
    for (const Segment& segment : segments_of(volume->info())) {
      reporter_.progress("reading segments", 0, 0);
      SourceSpec one = source_;
      one.classes = {{segment.name, 1}, {"*", 0}};
      masks[spellings.at(segment_key(segment.name))] = runs_of(*label_of_segments(storage_, one, volume));
    }
    return masks;
  }

  void number_colors() {
    constexpr size_t kMostFiles = 2000;
    constexpr int64_t kMostVoxels = kGiB;
    std::map<int64_t, int64_t> counts;
    int64_t voxels = 0;
    const std::vector<Selected> subjects = roster_.some(kMostFiles);
    for (size_t i = 0; i < subjects.size() && voxels < kMostVoxels && counts.size() < 64 * kKiB; ++i) {
      reporter_.progress("reading colours", static_cast<int64_t>(i), std::ssize(subjects));
      succeeds([&] {
        const std::unique_ptr<Volume> volume = open_volume(storage_, name_for(label_.candidate.path, subjects[i]));
        count_colors(*volume, channel_axis(volume->info()), counts);
        voxels += volume->info().shape.product();
      });
    }
    std::vector<int64_t> colors = main_colors(counts);
    if (colors.empty() || colors.size() > kMostColors) {
      fail(ErrorCode::kData,
           "{}: has {} colours, too many for classes; write the spec by hand, or choose another --label",
           label_.candidate.path, counts.size());
    }
    if (colors.size() < counts.size()) {
      source_.colors[SourceSpec::kOtherColors] = kNearestColor;
      notes_.push_back(label_.name + ": its colours are blurred, so each pixel takes the nearest of the main ones");
    }
    // The background is black, or else white, or else the commonest.
    const int64_t commonest = colors.front();
    std::ranges::sort(colors);
    const int64_t background = is_near(colors.front(), 0)         ? colors.front()
                               : is_near(colors.back(), 0xffffff) ? colors.back()
                                                                  : commonest;
    int64_t next = 1;
    for (const int64_t color : colors) source_.colors[color] = color == background ? 0 : next++;
  }

  static bool is_near(int64_t a, int64_t b, int64_t most = 16) {
    return std::ranges::all_of(std::array<int64_t, 3>{1, 256, 65536},
                               [&](int64_t unit) { return std::abs(a / unit % 256 - b / unit % 256) <= most; });
  }

  // The commonest first. JPEG adds many rare colours around and between those that were meant.
  [[nodiscard]] std::vector<int64_t> main_colors(const std::map<int64_t, int64_t>& counts) const {
    std::vector<int64_t> colors;
    int64_t total = 0;
    for (const auto& [color, count] : counts) {
      colors.push_back(color);
      total += count;
    }
    std::ranges::stable_sort(colors, std::greater(), [&](int64_t color) { return counts.at(color); });
    const bool is_lossy = lowercase(label_.info().format + label_.info().codec).find("jpeg") != std::string::npos;
    if (!is_lossy) return colors;
    std::vector<int64_t> main;
    for (const int64_t color : colors) {
      const auto is_beside = [&](int64_t other) { return is_near(color, other, 48); };
      if (counts.at(color) * 1000 >= total && std::ranges::none_of(main, is_beside)) main.push_back(color);
    }
    return main;
  }

  Storage& storage_;
  const Examined& label_;
  const std::string& image_;
  const Roster& roster_;
  SourceSpec& source_;
  std::vector<std::string>& notes_;
  Reporter& reporter_;
};

}  // namespace

void choose_classes(Storage& storage, const Examined& label, const std::string& image, const Roster& roster,
                    SourceSpec& source, std::vector<std::string>& notes, Reporter& reporter) {
  ClassChooser(storage, label, image, roster, source, notes, reporter).choose();
}

bool has_sides(const std::map<int64_t, std::string>& classes) {
  return std::ranges::any_of(classes, [](const auto& entry) {
    // "LeftKidney" has two words.
    std::string name;
    for (const char c : entry.second) {
      if (std::isupper(c & 0xff) != 0 && !name.empty() && std::islower(name.back() & 0xff) != 0) name += ' ';
      name += c;
    }
    // A lone letter beside a number is a vertebra's, as in L5.
    const std::string lower = lowercase(name);
    const std::vector<std::string_view> parts = words(lower, " _-.()");
    const auto is_letter = [](std::string_view part) { return part == "l" || part == "r"; };
    return has_word(name, {"left", "right", "lt", "rt", "lh", "rh"}) ||
           (parts.size() > 1 && std::ranges::any_of(parts, is_letter));
  });
}

}  // namespace patchfeed
