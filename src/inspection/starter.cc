#include "inspection/starter.h"

#include <algorithm>
#include <bit>
#include <list>
#include <set>

#include "base/error.h"
#include "base/url.h"
#include "catalog/composed_label.h"
#include "catalog/csv.h"
#include "catalog/path_search.h"
#include "catalog/spacing_file.h"
#include "formats/text_fields.h"
#include "inspection/array_files.h"
#include "inspection/axes_choice.h"
#include "inspection/channel_counts.h"
#include "inspection/label_classes.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

constexpr size_t kMostSubjectsRead = 500;
// A picture's header is cheap to read, and one odd picture in thousands stops a stream.
constexpr size_t kMostPicturesRead = 50'000;
// For each choice that is tried out.
constexpr size_t kFewSubjects = 5;

template <typename Value>
auto commonest(const std::vector<TriedSubject>& subjects, Value value) {
  std::map<std::decay_t<decltype(value(subjects.front()))>, int64_t> counts;
  for (const TriedSubject& subject : subjects) ++counts[value(subject)];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

// nnU-Net's names for its schemes.
Scheme scheme_named(const std::string& channel) {
  const std::string name = lowercase(channel);
  if (name == "ct") return Scheme::kCt;
  if (name == "nonorm") return Scheme::kNone;
  if (name == "rescale_to_0_1") return Scheme::kRange;
  return name == "rgb_to_0_1" ? Scheme::kBytes : Scheme::kZscore;
}

bool is_rgb(const ArrayInfo& info) {
  return info.channel_axis && info.shape[*info.channel_axis] == 3 && info.encoding.value_dtype() == DType::kUInt8;
}

// A name that a field may have, and that is not `taken`.
std::string field_name(const std::string& wish, std::string_view fallback, std::set<std::string>& taken) {
  std::string name = plain_name(wish).substr(0, 64);
  const bool is_plain = std::ranges::all_of(name, [](char c) { return (c & 0x80) == 0; });
  if (name.empty() || name[0] <= '9' || !is_plain) name = fallback;
  const std::string start = name;
  for (int number = 2; !taken.insert(name).second; ++number) name = fmt::format("{}_{}", start, number);
  return name;
}

class StarterChooser {
 public:
  StarterChooser(Storage& storage, Layout layout, Reporter& reporter)
      : storage_(storage), reporter_(reporter), starter_{std::move(layout)} {}

  Starter choose(const std::string& label) {
    roles_ = choose_roles(storage_, layout_, label, reporter_);
    // A thumbnail must not decide the axes.
    const Examined& main =
        roles_.images.empty()
            ? roles_.labels.front()
            : *std::ranges::max_element(roles_.images, {}, [&](const Examined& one) {
                return layout_.is_certain
                           ? std::pair(0, false)
                           : std::pair(std::min(3, one.info().shape.rank() - (one.info().channel_axis ? 1 : 0)),
                                       !is_picture(one.name));
              });
    const bool has_pair = !roles_.images.empty() && !roles_.labels.empty();
    axes_ = choose_axes(main, has_pair ? &roles_.labels.front() : nullptr,
                        roles_.images.size() == 1 ? std::ssize(layout_.described.channels) : 0);
    if (roles_.images.empty()) axes_.label = axes_.image;
    main_path_ = roles_.images.empty() ? "" : main.candidate.path;
    find_subjects();
    make_labels();
    if (!layout_.is_certain && roles_.images.size() > 1) drop_misfits();
    make_images();
    note_unmatched_cases();
    leave_out_odd_pictures();
    leave_out_incomplete();
    choose_grid();
    note_left_out();
    return std::move(starter_);
  }

 private:
  [[nodiscard]] SourceSpec source_of(const Examined& image) const {
    SourceSpec source = image.source("image", false);
    if (std::ssize(axes_.image) == image.info().shape.rank()) source.axes = axes_.image;
    return source;
  }

  void find_subjects() {
    std::vector<SourceSpec> sources;
    sources.reserve(roles_.images.size());
    for (const Examined& one : roles_.images) sources.push_back(one.source("image", false));
    for (const Examined& one : roles_.labels) sources.push_back(one.source("label", true));
    roster_ = find_roster(storage_, layout_, std::move(sources), reporter_);
    if (!roster_.some(1).empty()) return;
    fail(ErrorCode::kData, "{}: no subject has exactly one of each array; write the sources by hand", layout_.root);
  }

  Trial try_sources(std::vector<SourceSpec> sources, size_t subjects, const std::string& orientation = "") {
    for (SourceSpec& source : sources) source.is_served = true;
    return try_spec(storage_, {.sources = std::move(sources), .spatial_rank = axes_.rank, .orientation = orientation},
                    roster_.some(subjects), reporter_);
  }

  void make_labels() {
    for (const Examined& label : roles_.labels) {
      const bool is_first = starter_.labels.empty();
      SourceSpec source = label.source(is_first ? "label" : field_name(stem_of(label.name), "labels", names_), true);
      if (is_first) source.axes = axes_.label;
      // A dataset that lists its labels means them as they are stored.
      const bool is_plain =
          layout_.described.highest_label >= 0 && label.info().segments.empty() && !is_rgb(label.info());
      if (!is_plain) choose_classes(storage_, label, main_path_, roster_, source, layout_.notes, reporter_);
      starter_.labels.push_back(std::move(source));
    }
    if (starter_.labels.empty()) return;
    for (const auto& [name, value] : starter_.labels.front().classes) starter_.classes.emplace(value, name);
    if (starter_.classes.empty()) starter_.classes = layout_.described.classes;
    if (starter_.classes.empty() && roles_.labels.front().info().class_names.size() <= UINT8_MAX)
      starter_.classes = roles_.labels.front().info().class_names;
    starter_.classes.erase(0);
    starter_.ignore = layout_.described.ignore;
    const std::map<std::string, int64_t>& named = starter_.labels.front().classes;
    if (const auto ignored = named.find(kQuPathIgnore); ignored != named.end() && starter_.classes.size() > 1) {
      starter_.ignore = ignored->second;
      starter_.classes.erase(ignored->second);
    }
  }

  // Keeps the images that can be placed on the label's image, or else on the first, and cover most of it.
  void drop_misfits() {
    std::vector<Examined>& images = roles_.images;
    const auto fits_label = [&](const Examined& image) {
      if (starter_.labels.empty()) return 0.0;
      const Trial trial = try_sources({source_of(image), starter_.labels.front()}, kFewSubjects);
      const bool is_same = image.info().shape == roles_.labels.front().info().shape;
      return trial.mostly_opens() ? trial.opened.front().coverage.back() + (is_same ? 2 : 1) : 0;
    };
    SourceSpec main = source_of(*std::ranges::max_element(images, {}, [&](const Examined& image) {
      return std::pair(fits_label(image), image.candidate.path == main_path_);
    }));
    main.is_reference = true;
    const size_t dropped = std::erase_if(images, [&](const Examined& image) {
      if (image.candidate.path == main.paths.front()) return false;
      SourceSpec other = source_of(image);
      other.name = "other";
      const Trial trial = try_sources({main, other}, kFewSubjects);
      const bool opens = trial.mostly_opens() && other.axes == main.axes;
      if (opens && commonest(trial.opened, [](const TriedSubject& one) { return one.coverage.back() > 0.6; }))
        return false;
      layout_.notes.push_back(fmt::format("{}: left out, since it {} {}", image.name,
                                          opens ? "covers too little of" : "cannot be placed on",
                                          layout_.from_root(main.paths.front())));
      return true;
    });
    if (dropped > 0) find_subjects();
  }

  [[nodiscard]] Scheme scheme_of(const Examined& image) const {
    const std::string own = image.name.substr(image.name.find('/') + 1);
    const bool is_named_ct = has_word(stem_of(own), {"ct", "ctres"}) && !has_word(stem_of(own), {"pet", "suv"}) &&
                             size_of(image.info().encoding.value_dtype()) > 1;
    const bool has_ct_values = std::ranges::all_of(image.samples, &ValueSample::is_hounsfield);
    if (image.info().modality.empty() ? is_named_ct || has_ct_values : image.info().modality == "CT")
      return Scheme::kCt;
    return is_rgb(image.info()) ? Scheme::kBytes : Scheme::kZscore;
  }

  // Adds a file, or one channel of it, to the last source if that is normalised alike.
  void add_channel(const Examined& image, std::optional<int64_t> channel, Scheme scheme, const std::string& name) {
    std::vector<StarterImage>& images = starter_.images;
    // That scheme measures the labelled voxels.
    if (scheme == Scheme::kCt && starter_.labels.empty()) scheme = Scheme::kZscore;
    if (images.empty() || images.back().schemes[0] != scheme) {
      images.push_back({source_of(image), {scheme}});
      images.back().source.name = name;
    } else if (!channel) {
      images.back().source.paths.push_back(image.candidate.path);
    }
    if (channel) images.back().source.channels.push_back(*channel);
  }

  // A network takes one tensor, so runs of channels with different schemes become one source where that opens.
  void stack_images() {
    StarterImage stack{source_of(roles_.images.front())};
    stack.source.paths.clear();
    for (const Examined& file : roles_.images) stack.source.paths.push_back(file.candidate.path);
    for (const StarterImage& run : starter_.images) {
      const Trial trial = try_sources({run.source}, kFewSubjects);
      if (!trial.mostly_opens() || run.source.axes != stack.source.axes) return;
      stack.schemes.insert(stack.schemes.end(), trial.opened.front().channels[0], run.schemes[0]);
    }
    const Trial trial = try_sources({stack.source}, kFewSubjects);
    if (trial.mostly_opens() && trial.opened.front().channels[0] == std::ssize(stack.schemes))
      starter_.images = {stack};
  }

  void make_images() {
    const std::vector<std::string>& listed = layout_.described.channels;
    const std::vector<Examined>& files = roles_.images;
    for (size_t i = 0; i < files.size(); ++i) {
      if (listed.size() == files.size()) {
        add_channel(files[i], std::nullopt, scheme_named(listed[i]), listed[i]);
      } else if (files.size() == 1 && !listed.empty()) {
        for (int64_t channel = 0; channel < std::ssize(listed); ++channel)
          add_channel(files[i], channel, scheme_named(listed[channel]), listed[channel]);
      } else {
        const std::string stem = stem_of(files[i].name);
        add_channel(files[i], std::nullopt, scheme_of(files[i]),
                    files[i].info().modality.empty() ? stem.substr(stem.rfind('}') + 1) : files[i].info().modality);
      }
    }
    std::vector<StarterImage>& images = starter_.images;
    if (images.size() > 1) stack_images();
    for (StarterImage& image : images) {
      image.source.name = field_name(images.size() == 1 ? "" : image.source.name, "image", names_);
      if (images.size() == 1) image.source.channels.clear();
      const Selected first = roster_.some(1).front();
      const std::string file = locate(storage_.roots, image.source.paths.front(), first.id, first.keys).name.file;
      image.source.has_spacing_file =
          lowercase(array_extension(file)).starts_with(".tif") && has_spacing_file(storage_, file);
    }
  }

  // The paths come from a sample of the cases, so another case may have nothing that they match.
  void note_unmatched_cases() {
    std::set<std::string> unmatched(layout_.unseen_cases.begin(), layout_.unseen_cases.end());
    for (const Selected& one : roster_.subjects) unmatched.erase(std::string(id_value(one.id, one.keys)));
    for (const std::string& id : roster_.ambiguous) unmatched.erase(id);
    if (unmatched.empty()) return;
    layout_.notes.push_back("left out these folders, in which the paths find no scan: " +
                            list_text({unmatched.begin(), unmatched.end()}, 8));
  }

  void leave_out_odd_pictures() {
    if (layout_.is_certain || roles_.images.size() != 1 || !is_picture(main_path_)) return;
    StarterImage& image = starter_.images.front();
    std::vector<SourceSpec> sources{image.source};
    // Colours and masks become one channel whatever their files have.
    for (const SourceSpec& label : starter_.labels) {
      if (label.colors.empty() && label.classes.empty()) sources.push_back(label);
    }
    const Trial trial = try_sources(sources, is_url(layout_.root) ? kMostSubjectsRead : kMostPicturesRead);
    if (trial.opened.empty()) return;
    const EvenChannels even = even_out_channels(trial.opened);
    if (even.drops_alpha) {
      image.source.channels = {0, 1, 2};
      layout_.notes.push_back(roles_.images.front().name + ": only some have alpha, so it is left out");
    }
    const std::set<std::string> odd(even.odd.begin(), even.odd.end());
    // The first picture, which chose the scheme, may be an odd one.
    const auto usual =
        std::ranges::find_if(trial.opened, [&](const TriedSubject& one) { return !odd.contains(one.id); });
    if (usual == trial.opened.end()) return;
    const bool has_colours = usual->channels[0] == 3 || even.drops_alpha;
    image.schemes = {has_colours && usual->dtypes[0] == DType::kUInt8 ? Scheme::kBytes : Scheme::kZscore};
    if (odd.empty()) return;
    layout_.notes.push_back(
        "left out these subjects, whose pictures have other channels than most, as grey among colour: " +
        list_text(even.odd, 8));
    layout_.selection.exclude.insert(layout_.selection.exclude.end(), odd.begin(), odd.end());
    std::erase_if(roster_.subjects, [&](const Selected& one) { return odd.contains(one.id); });
  }

  // Discovery is content with any one of a subject's masks.
  void find_missing_masks() {
    if (starter_.labels.empty() || !has_class(starter_.labels.front().paths.front())) return;
    const SourceSpec& source = starter_.labels.front();
    for (const Selected& subject : roster_.some(roster_.subjects.size())) {
      reporter_.progress("listing files", 0, 0);
      const std::string file = locate(storage_.roots, source.paths.front(), subject.id, subject.keys).name.file;
      for (const auto& [name, label] : source.classes) {
        if (!may_be_present(storage_, source, {with_class(file, name), ""}))
          roster_.lacks[subject.id].insert(with_class(file, name));
      }
    }
  }

  void leave_out_incomplete() {
    find_missing_masks();
    std::vector<std::string> lacking;
    for (const auto& [id, missing] : roster_.lacks) {
      if (!roster_.ambiguous.contains(id)) lacking.push_back(id);
    }
    std::vector<std::string>& exclude = layout_.selection.exclude;
    if (layout_.is_certain) {
      starter_.unpaired = lacking;
    } else if (!lacking.empty()) {
      layout_.notes.push_back(fmt::format(
          "left out these subjects, which lack a file such as {}: {}; optional: true on its source would keep them",
          layout_.from_root(*roster_.lacks[lacking.front()].begin()), list_text(lacking, 8)));
      exclude.insert(exclude.end(), lacking.begin(), lacking.end());
    }
    if (!roster_.ambiguous.empty()) {
      const std::vector<std::string> ambiguous(roster_.ambiguous.begin(), roster_.ambiguous.end());
      layout_.notes.push_back("left out these subjects, in which a path's * matches several arrays: " +
                              list_text(ambiguous, 8));
      exclude.insert(exclude.end(), ambiguous.begin(), ambiguous.end());
    }
    starter_.subjects = std::ssize(roster_.subjects) - (layout_.is_certain ? 0 : std::ssize(lacking));
  }

  // As many of the sources as open together, which `check` will explain if it is not all.
  std::vector<SourceSpec> sources_that_open() {
    std::vector<SourceSpec> sources;
    sources.reserve(starter_.images.size());
    for (const StarterImage& image : starter_.images) sources.push_back(image.source);
    sources.insert(sources.end(), starter_.labels.begin(), starter_.labels.end());
    const Trial trial = try_sources(sources, 4 * kFewSubjects);
    if (trial.opened.empty()) {
      layout_.notes.push_back("the spec will need a change: " + trial.fault);
      sources.resize(1);
      sources.front().paths.resize(1);
      return sources;
    }
    const size_t label = starter_.images.size();
    if (label == 0 || starter_.labels.empty()) return sources;
    // Where only a few are partial, those are more likely to be cut off.
    if (!commonest(trial.opened, [&](const TriedSubject& one) { return one.coverage[label] < 1; })) return sources;
    // A patient's label is cut to its foreground. In a large volume or a map, only a part has been annotated.
    starter_.is_label_cropped = !trial.opened.front().orientation.empty();
    starter_.keeps_within_label = !starter_.is_label_cropped;
    layout_.notes.emplace_back(
        starter_.is_label_cropped
            ? "labels cover a part of their scans, and the rest is served as their field's fill; if it was not "
              "annotated, add within: label to the samplers"
            : "labels cover a part of their images, and windows keep to it; if the rest is background, replace "
              "within: label with fill: 0 in the label's field");
    sources[label].is_within = starter_.keeps_within_label;
    return sources;
  }

  void choose_grid() {
    const std::vector<SourceSpec> sources = sources_that_open();
    const size_t files =
        starter_.labels.empty() ? 1 : std::max<size_t>(1, roles_.labels.front().candidate.classes.size() / 4);
    const size_t count = std::max(4 * kFewSubjects, kMostSubjectsRead / files);
    Trial trial = try_sources(sources, count);
    if (trial.opened.empty()) throw Error(ErrorCode::kData, trial.fault);
    const auto is_oriented = [](const TriedSubject& one) {
      return !one.orientation.empty() && one.shape.rank() - std::popcount(one.time_axes) == 3;
    };
    if (std::ranges::all_of(trial.opened, is_oriented)) {
      const std::string usual = commonest(trial.opened, [](const TriedSubject& one) { return one.orientation; });
      const bool all_agree =
          std::ranges::count(trial.opened, usual, &TriedSubject::orientation) == std::ssize(trial.opened);
      // A label whose header is a placeholder may not let its image be turned.
      Trial turned = try_sources(sources, all_agree ? kFewSubjects : count, usual);
      if (std::ranges::includes(trial.failed, turned.failed) && !turned.opened.empty()) {
        starter_.orientation = usual;
        if (!all_agree) trial = std::move(turned);
      }
    }
    starter_.grid = choose_patch(trial.opened);
    describe_labels(trial, sources.size());
    find_tissue(sources);
    std::set<std::string> ids;
    std::set<std::string> usable;
    for (const Selected& one : roster_.subjects) {
      const bool is_whole = !roster_.lacks.contains(one.id);
      if (is_whole || layout_.is_certain) ids.emplace(id_value(one.id, one.keys));
      if (is_whole && !trial.failed.contains(one.id)) usable.emplace(id_value(one.id, one.keys));
    }
    starter_.ids.assign(ids.begin(), ids.end());
    starter_.usable.assign(usable.begin(), usable.end());
    if (!trial.failed.empty()) {
      layout_.notes.push_back("these subjects do not open, for reasons that patchfeed check gives: " +
                              list_text({trial.failed.begin(), trial.failed.end()}, 8));
    }
  }

  void describe_labels(const Trial& trial, size_t sources_tried) {
    const int64_t highest_listed = layout_.described.highest_label;
    starter_.aims_at_label = !starter_.labels.empty();
    for (size_t i = starter_.images.size(); i < starter_.images.size() + starter_.labels.size(); ++i) {
      const auto is_byte = [&](const TriedSubject& one) {
        return i < sources_tried && (one.dtypes[i] == DType::kUInt8 || one.dtypes[i] == DType::kBool);
      };
      const bool fits =
          (highest_listed >= 0 && highest_listed <= UINT8_MAX) || std::ranges::all_of(trial.opened, is_byte);
      starter_.label_dtypes.push_back(fits ? DType::kUInt8 : DType::kInt64);
      if (i == starter_.images.size() && i < sources_tried)
        starter_.aims_at_label = trial.opened.front().channels[i] == 1;
    }
  }

  // Most of a slide is bare glass.
  void find_tissue(std::vector<SourceSpec> sources) {
    if (roles_.images.size() != 1 || axes_.rank != 2) return;
    const ArrayInfo& info = roles_.images.front().info();
    const std::string extension = lowercase(array_extension(main_path_));
    const bool is_slide = !info.levels.empty() || extension == ".svs" || extension == ".ndpi";
    starter_.is_slide = is_rgb(info) && info.frame != Frame::kMap && (is_slide || info.format.ends_with(" slide"));
    if (!starter_.is_slide || !ArrayName::parse(main_path_).inner.empty()) return;
    const std::string path = main_path_ + ":/@tissue";
    sources.push_back(Examined{{path}}.source("tissue", true));
    if (try_sources(std::move(sources), kFewSubjects).mostly_opens()) starter_.tissue = path;
  }

  void note_left_out() {
    // The other candidates have had their notes.
    std::list<SourceSpec> sources;
    std::list<PathSearch> searches;
    for (const PathCandidate& one : layout_.candidates) {
      searches.emplace_back(storage_, sources.emplace_back(Examined{one}.source("image", false)), one.path);
    }
    std::vector<std::string> left_out;
    for (const std::string& path : layout_.seen) {
      const auto takes = [&](const PathSearch& search) { return search.takes(ArrayName::parse(path)); };
      if (std::ranges::none_of(searches, takes)) left_out.push_back(layout_.from_root(path));
    }
    if (!left_out.empty())
      layout_.notes.push_back(fmt::format("{}: left out: {}", layout_.root, list_text(left_out, 6)));
  }

  Storage& storage_;
  Reporter& reporter_;
  Starter starter_;
  Layout& layout_ = starter_.layout;
  Roles roles_;
  Roster roster_;
  AxesChoice axes_;
  std::string main_path_;  // of the image that decided the axes
  // Those of the fields, and those that every batch has.
  std::set<std::string> names_{"label", "tissue", "subject", "center", "index", "valid"};
};

}  // namespace

Starter choose_starter(Storage& storage, Layout layout, const std::string& label, Reporter& reporter) {
  return StarterChooser(storage, std::move(layout), reporter).choose(label);
}

}  // namespace patchfeed
