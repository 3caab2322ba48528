#include "inspection/roles.h"

#include <algorithm>

#include "base/error.h"
#include "catalog/subject_rows.h"
#include "formats/text_fields.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

constexpr size_t kSubjectsExamined = 3;
constexpr size_t kMostTries = 16;

using ExaminedList = std::vector<Examined>;

std::vector<SourceSpec> sources_of(const Layout& layout) {
  std::vector<SourceSpec> sources;
  sources.reserve(layout.candidates.size());
  for (const PathCandidate& one : layout.candidates) sources.push_back(Examined{one}.source("image", false));
  return sources;
}

void examine(Storage& storage, const Roster& roster, Examined& one, std::string& fault) {
  const PathCandidate& candidate = one.candidate;
  std::vector<ArrayName> names;
  for (const Selected& subject : roster.subjects) {
    const ArrayName name = locate(storage.roots, candidate.path, subject.id, subject.keys).name;
    const auto lacks = roster.lacks.find(subject.id);
    if (lacks == roster.lacks.end() || !lacks->second.contains(name.text())) names.push_back(name);
  }
  if (!candidate.classes.empty() && !names.empty()) {
    const ArrayName first = names.front();
    names.clear();
    for (const std::string& name : candidate.classes)
      names.push_back({with_class(first.file, name), with_class(first.inner, name)});
  }
  // A label may be empty in most subjects, so the search goes on until some have told.
  size_t told = 0;
  const size_t tries = std::min(names.size(), kMostTries);
  for (size_t nth = 0; nth < tries && told < kSubjectsExamined; ++nth) {
    const size_t turn = nth * 7 % kMostTries;
    ValueSample sample = sample_values(storage, names[tries < kMostTries ? nth : turn * names.size() / tries]);
    if (!sample.fault.empty()) fault = sample.fault;
    told += sample.kind == ValueKind::kUnknown ? 0 : 1;
    if (sample.info) one.samples.push_back(std::move(sample));
  }
}

bool has_kind(const Examined& one, ValueKind kind) {
  return std::ranges::count(one.samples, kind, &ValueSample::kind) > 0;
}

bool is_declared(const Examined& one) { return one.candidate.is_named_label || one.info().is_label; }

// Whether each file marks one thing.
bool are_masks(const Examined& one) {
  return std::ranges::all_of(one.samples, [](const ValueSample& sample) {
    return sample.is_drawing || (!sample.values.empty() && sample.values.size() <= 2);
  });
}

// Whether one channel holds numbers that start at 0 or 1 and fit a byte, as opposed to a few measurements.
bool counts_classes(const Examined& one) {
  return has_kind(one, ValueKind::kLabels) && std::ranges::all_of(one.samples, [](const ValueSample& sample) {
           const ArrayInfo& info = *sample.info;
           const bool has_channels = info.channel_axis && info.shape[*info.channel_axis] > 1;
           return !has_channels &&
                  (sample.values.empty() || (*sample.values.begin() <= 1 && *sample.values.rbegin() <= UINT8_MAX));
         });
}

ExaminedList examine_all(Storage& storage, Layout& layout, Reporter& reporter) {
  const Roster roster = find_roster(storage, layout, sources_of(layout), reporter);
  ExaminedList all;
  std::string fault;
  std::vector<PathCandidate> candidates = layout.candidates;
  for (size_t i = 0; i < candidates.size(); ++i) {
    reporter.progress("reading values", static_cast<int64_t>(i), std::ssize(candidates));
    Examined one{candidates[i], layout.from_root(candidates[i].path)};
    examine(storage, roster, one, fault);
    if (one.samples.empty()) {
      // Without it the spec would be another job.
      if (layout.is_certain || one.candidate.is_named_label) throw Error(ErrorCode::kData, fault);
      layout.notes.push_back("left out: " + fault);
    } else if (one.candidate.classes.empty() || are_masks(one)) {
      all.push_back(std::move(one));
    } else {
      for (const std::string& name : one.candidate.classes)
        candidates.push_back({with_class(one.candidate.path, name), true});
    }
  }
  if (all.empty()) throw Error(ErrorCode::kData, fault);
  return all;
}

std::string names_of(const ExaminedList& list) {
  std::vector<std::string> names;
  for (const Examined& one : list) names.push_back(one.name);
  return list_text(names, 12);
}

ExaminedList take_if(ExaminedList& list, FunctionRef<bool(const Examined&)> test) {
  const auto rest = std::stable_partition(list.begin(), list.end(), test);
  ExaminedList taken(std::make_move_iterator(list.begin()), std::make_move_iterator(rest));
  list.erase(list.begin(), rest);
  return taken;
}

// The shortest word for --label.
std::string word_for(const Examined& one, const ExaminedList& all) {
  std::string stem = stem_of(one.name);
  stem = stem.substr(stem.rfind('}') + 1);
  stem.erase(0, stem.find_first_not_of("_-."));
  const auto has_it = [&](const Examined& other) { return other.name.find(stem) != std::string::npos; };
  return std::ranges::count_if(all, has_it) == 1 && !stem.empty() && !has_star(stem) ? stem : "'" + one.name + "'";
}

Examined take_wanted(ExaminedList& all, const std::string& wanted) {
  const std::string every = names_of(all);
  ExaminedList taken =
      take_if(all, [&](const Examined& one) { return one.name == wanted || stem_of(one.name) == wanted; });
  if (taken.empty())
    taken = take_if(all, [&](const Examined& one) { return one.name.find(wanted) != std::string::npos; });
  if (taken.size() == 1) return std::move(taken.front());
  fail(ErrorCode::kUsage, "--label: '{}' is part of {} of these paths: {}; give a part of exactly one", wanted,
       taken.empty() ? "none" : "several", every);
}

// Takes the one label that the others cannot be mistaken for.
Examined take_ground_truth(ExaminedList& labels, const Layout& layout) {
  const auto is_empty = [](const Examined& one) {
    return std::ranges::all_of(one.samples, [](const ValueSample& sample) { return sample.values.size() == 1; });
  };
  const auto is_variant = [&](const Examined& one) {
    const std::string stem = stem_of(one.name);
    return std::ranges::any_of(labels, [&](const Examined& other) {
      const std::string plain = stem_of(other.name);
      return layout.has_one_image && is_declared(other) && stem != plain && stem.find(plain) != std::string::npos;
    });
  };
  // A mask with no word for a label in its name is likely to outline the organ, the body or the field of view.
  const auto is_outline = [](const Examined& one) {
    return names_only_a_mask(one.name) && one.candidate.classes.empty() && are_masks(one) &&
           (stem_of(one.name) == "mask" ||
            has_word(one.name, {"brain", "brainmask", "body", "head", "fov", "roi", "tissue", "foreground"}));
  };
  std::vector<size_t> rivals;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels.size() == 1 ||
        !((is_empty(labels[i]) && !is_declared(labels[i])) || is_variant(labels[i]) || is_outline(labels[i])))
      rivals.push_back(i);
  }
  if (labels.size() > 1 && (rivals.size() != 1 || !is_declared(labels[rivals.front()]))) {
    fail(ErrorCode::kData, "{}: which of these is the label: {}? Say so with --label, as in --label {}", layout.root,
         names_of(labels), word_for(labels[rivals.empty() ? 0 : rivals.front()], labels));
  }
  Examined truth = std::move(labels[rivals.front()]);
  labels.erase(labels.begin() + static_cast<ptrdiff_t>(rivals.front()));
  return truth;
}

// Takes the images out of `all`, and leaves what may be labels.
ExaminedList take_images(ExaminedList& all, Layout& layout, bool has_label) {
  if (layout.is_certain) return take_if(all, [](const Examined& one) { return !one.candidate.is_named_label; });
  if (all.size() == 1 && !is_declared(all.front()) && !counts_classes(all.front())) return std::exchange(all, {});
  ExaminedList images =
      take_if(all, [](const Examined& one) { return !is_declared(one) && has_kind(one, ValueKind::kImage); });
  if (images.empty())
    images = take_if(all, [](const Examined& one) { return !is_declared(one) && !has_kind(one, ValueKind::kLabels); });
  if (images.empty() && (has_label || std::ranges::any_of(all, is_declared))) {
    const bool needs_one = layout.wants_all_labels ||
                           std::ranges::any_of(all, [](const Examined& one) { return one.samples.front().is_drawing; });
    // Only its name, or its place beside its labels, can say that such an array is the image.
    images = take_if(all, [&](const Examined& one) {
      return !is_declared(one) && (names_an_image(one.name) || stem_of(one.name) == "{id}" || needs_one);
    });
    if (!images.empty())
      layout.notes.push_back(names_of(images) + ": holds only a few whole values; see that it is an image");
  }
  if (layout.has_one_image && images.size() > 1) {
    layout.notes.push_back("left out: " + names_of({images.begin() + 1, images.end()}));
    images.resize(1);
  }
  return images;
}

}  // namespace

SourceSpec Examined::source(std::string source_name, bool is_label) const {
  SourceSpec spec{.name = std::move(source_name), .paths = {candidate.path}, .is_label = is_label};
  spec.states_kind = true;
  for (const std::string& one : candidate.classes) spec.classes.emplace(one, spec.classes.size() + 1);
  return spec;
}

std::vector<Selected> Roster::some(size_t count) const {
  std::vector<const Selected*> whole;
  for (const Selected& subject : subjects) {
    if (!lacks.contains(subject.id)) whole.push_back(&subject);
  }
  std::vector<Selected> chosen(std::min(count, whole.size()));
  for (size_t nth = 0; nth < chosen.size(); ++nth) chosen[nth] = *whole[nth * whole.size() / chosen.size()];
  return chosen;
}

Roster find_roster(Storage& storage, const Layout& layout, std::vector<SourceSpec> sources, Reporter& reporter) {
  const auto heartbeat = [&] { reporter.progress("listing files", 0, 0); };
  Roster roster;
  if (!layout.selection.manifest.empty()) {
    roster.subjects = select_subjects(storage, {.sources = std::move(sources), .selection = layout.selection},
                                      heartbeat, [](const Problem&) {});
    return roster;
  }
  std::vector<Unpaired> unpaired;
  const Discovered found =
      discover(storage, sources, heartbeat,
               {.excluded = layout.selection.exclude, .unpaired = &unpaired, .ambiguous = &roster.ambiguous});
  for (int64_t i = 0; i < found.subjects.size(); ++i) roster.subjects.push_back(row_at(found.subjects, i).subject);
  std::erase_if(roster.subjects, [&](const Selected& one) { return roster.ambiguous.contains(one.id); });
  for (const Unpaired& one : unpaired) roster.lacks[one.id] = {one.missing.begin(), one.missing.end()};
  return roster;
}

Roles choose_roles(Storage& storage, Layout& layout, const std::string& wanted, Reporter& reporter) {
  ExaminedList rest = examine_all(storage, layout, reporter);
  Roles roles;
  if (!wanted.empty() && wanted != "none") roles.labels.push_back(take_wanted(rest, wanted));
  roles.images = take_images(rest, layout, !roles.labels.empty());
  if (wanted.empty() && layout.wants_all_labels) {
    roles.labels = std::exchange(rest, {});
  } else if (wanted.empty() && !rest.empty()) {
    const ExaminedList blank =
        take_if(rest, [](const Examined& one) { return !is_declared(one) && !has_kind(one, ValueKind::kLabels); });
    if (!blank.empty()) layout.notes.push_back("left out, since they hold one value: " + names_of(blank));
    if (!rest.empty()) roles.labels.push_back(take_ground_truth(rest, layout));
  }
  if (roles.images.empty() && roles.labels.empty()) {
    fail(ErrorCode::kData, "{}: holds labels and no image; leave out --label none", layout.root);
  }
  if (wanted.empty() && !roles.labels.empty() && !is_declared(roles.labels.front())) {
    layout.notes.push_back(roles.labels.front().name + ": taken for a label, since it holds a few whole values");
  }
  if (!rest.empty()) {
    layout.notes.push_back(fmt::format("{}left out these labels, of which --label takes one instead: {}",
                                       roles.labels.empty() ? "" : "the label is " + roles.labels.front().name + "; ",
                                       names_of(rest)));
  }
  return roles;
}

}  // namespace patchfeed
