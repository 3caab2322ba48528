#include "starter_spec.h"

#include <algorithm>
#include <array>

#include "catalog/composed_label.h"
#include "catalog/deal.h"
#include "catalog/discovery.h"
#include "formats/text_fields.h"
#include "inspection/label_classes.h"

namespace patchfeed::cli {
namespace {

// Beyond this, a list of weights buries the spec, and the label index grows with each.
constexpr size_t kMostClassesListed = 32;
constexpr int kSamples = 500;

// By rising label, so that it reads as a legend.
template <typename Key, typename Text>
Json by_label(const std::map<Key, int64_t>& labels, Text text_of) {
  std::vector<std::pair<Key, int64_t>> sorted(labels.begin(), labels.end());
  std::ranges::stable_sort(sorted, {}, [](const auto& entry) { return entry.second; });
  Json json;
  for (const auto& [key, label] : sorted) {
    if (label != kNearestColor) json[text_of(key)] = label;
  }
  return json;
}

Json json_of_source(const SourceSpec& source) {
  Json json{{"path", source.paths.size() == 1 ? Json(source.paths.front()) : Json(source.paths)}};
  if (source.is_label) json["kind"] = "label";
  if (!source.axes.empty()) json["axes"] = source.axes;
  if (!source.channels.empty()) json["channels"] = source.channels;
  if (source.has_spacing_file) json["spacing_file"] = true;
  for (const Relabel& entry : source.remap)
    json["remap"][std::to_string(static_cast<int64_t>(entry.from))] = static_cast<int64_t>(entry.to);
  if (!source.classes.empty()) json["classes"] = by_label(source.classes, [](const std::string& name) { return name; });
  if (!source.colors.empty()) {
    json["colors"] = by_label(source.colors, [](int64_t color) { return fmt::format("#{:06x}", color); });
    if (source.colors.contains(SourceSpec::kOtherColors)) json["nearest_color"] = true;
  }
  return json;
}

Entry sources_of(const Starter& starter) {
  Entry entry{"sources", {}, "Files with the same {id} form one subject."};
  std::vector<SourceSpec> all;
  all.reserve(starter.images.size());
  for (const StarterImage& image : starter.images) all.push_back(image.source);
  all.insert(all.end(), starter.labels.begin(), starter.labels.end());
  for (const SourceSpec& source : all) entry.value[source.name] = json_of_source(source);
  if (!starter.tissue.empty()) entry.value["tissue"] = {{"path", starter.tissue}, {"kind", "label"}};
  if (!starter.layout.selection.manifest.empty()) {
    entry.comment = "Each row of the manifest is a subject, and its columns fill the paths.";
  } else if (const std::vector<std::string> keys = further_keys(all); !keys.empty()) {
    entry.comment = fmt::format(
        "Each {{id}} with each {} is a subject, and those that share an {{id}} stay in one part.", list_text(keys));
  }
  if (std::ranges::any_of(all, [](const SourceSpec& source) { return source.paths.size() > 1; }))
    entry.comment += " A list of paths stacks channels.";
  const std::vector<std::string>& channels = starter.layout.described.channels;
  if (!channels.empty()) entry.comment += " The channels are " + list_text(channels) + ".";
  return entry;
}

// Adds what confines the windows of any sampler.
Json confined(Json sampler, const Starter& starter) {
  if (!starter.tissue.empty()) sampler["mask"] = "tissue";
  if (starter.keeps_within_label) sampler["within"] = "label";
  return sampler;
}

Entry sampler_of(const Starter& starter) {
  const std::string limits = std::string(starter.tissue.empty() ? "" : " Bare glass is left out.") +
                             (starter.keeps_within_label ? " They keep to the part that the label covers." : "");
  if (!starter.aims_at_label) {
    return {"sampler", confined({{"kind", "uniform"}, {"samples", kSamples}}, starter),
            (starter.labels.empty() ? "There is no label, so windows lie anywhere."
                                    : "The label has several channels, so windows lie anywhere.") +
                limits};
  }
  Entry entry{"sampler",
              confined({{"kind", "label"}, {"source", "label"}, {"samples", kSamples}, {"foreground", 0.33}}, starter),
              "An epoch has this many windows; a third lie on a labelled voxel, and the rest anywhere." + limits};
  // Without a list, the ignored label would count as foreground.
  const size_t count = starter.classes.size();
  if (count == 0 || count > UINT8_MAX || (!starter.ignore && (count < 2 || count > kMostClassesListed))) return entry;
  std::vector<std::string> names;
  for (const auto& [label, name] : starter.classes) {
    entry.value["classes"][std::to_string(label)] = 1;
    names.push_back(fmt::format("{} {}", label, name));
  }
  entry.comment += " The classes weigh the same: " + list_text(names, kMostClassesListed) + ".";
  return entry;
}

// A key's value, and what it does.
std::pair<Json, std::string> normalize_of(Scheme scheme, const Starter& starter) {
  // A pass over such a subject would take minutes before the first batch.
  const bool is_huge = checked_product(starter.grid.median_shape) > 4 * kGiB;
  if (scheme == Scheme::kNone) return {Json(), ""};
  if (scheme == Scheme::kCt && starter.aims_at_label) {
    return {{{"kind", "ct"}, {"mask", "label"}},
            " ct clips and scales by the labelled voxels of the training subjects."};
  }
  if (scheme == Scheme::kBytes)
    return {{{"kind", "window"}, {"low", 0}, {"high", 255}}, " window scales bytes to between 0 and 1."};
  if (scheme == Scheme::kRange) {
    return {{{"kind", "percentiles"}, {"percentiles", {0, 100}}},
            " percentiles scales each subject to between 0 and 1."};
  }
  if (is_huge) return {{{"kind", "zscore"}, {"over", "patch"}}, " zscore goes by each patch's own mean and deviation."};
  return {"zscore", " zscore goes by each subject's own mean and deviation."};
}

Entry fields_of(const Starter& starter) {
  const Json size = json_of(starter.grid.patch);
  Entry entry{"fields",
              {},
              fmt::format("The tensors of a batch. Sizes are in voxels, slowest axis first; the median subject has {}.",
                          shape_text(starter.grid.median_shape))};
  if (starter.grid.time_axes != 0) entry.comment += " A sample is one frame of the time series.";
  if (starter.images.size() > 1) entry.comment += " Channels that are normalised differently have fields of their own.";
  for (const StarterImage& image : starter.images) {
    Json& field = entry.value[image.source.name] = {{"source", image.source.name}, {"size", size}};
    Json all = Json::array();
    for (const Scheme scheme : image.schemes) {
      const auto [normalize, comment] = normalize_of(scheme, starter);
      all.push_back(normalize.is_null() ? Json("none") : normalize);
      if (entry.comment.find(comment) == std::string::npos) entry.comment += comment;
    }
    if (all.size() > 1) entry.comment += " normalize has an entry for each channel.";
    const Json normalize = all.size() > 1 ? all : all[0];
    field[normalize == "none" ? "dtype" : "normalize"] = normalize == "none" ? Json("float32") : normalize;
  }
  for (size_t i = 0; i < starter.labels.size(); ++i) {
    const std::string& name = starter.labels[i].name;
    entry.value[name] = {{"source", name}, {"size", size}, {"dtype", name_of(starter.label_dtypes[i])}};
  }
  const DatasetJson& described = starter.layout.described;
  if (starter.labels.empty()) return entry;
  if (starter.is_label_cropped && !starter.ignore) {
    entry.value["label"]["fill"] = 0;
    entry.comment += " The labels are cropped, and what lies beyond them counts as background.";
  }
  if (starter.ignore) {
    entry.value["label"]["fill"] = *starter.ignore;
    entry.comment += fmt::format(" The label {} marks padding and what is not annotated, so leave it out of the loss.",
                                 *starter.ignore);
  }
  for (const auto& [name, labels] : described.regions) {
    entry.comment += fmt::format(" The region {} is the labels {}.", name, Json(labels).dump());
  }
  return entry;
}

Json step(const char* key, Json settings) { return Json::object({{key, std::move(settings)}}); }

// nnU-Net's steps but for its flips, and with no turn that is wide enough to swap the sides.
Json steps_that_keep_sides(const PatchChoice& grid) {
  Json rotate{{"p", 0.2}, {"degrees", 30}};
  const Coords& patch = grid.patch;
  if (patch.rank() == 3 && grid.time_axes == 0) {
    // As in the preset, the slices lie across the first axis unless another's voxels are over a tenth longer.
    const auto longest = std::ranges::max_element(grid.spacing);
    const bool is_other = longest != grid.spacing.end() && *longest > 1.1 * grid.spacing.front();
    const int across = is_other ? static_cast<int>(longest - grid.spacing.begin()) : 0;
    if (std::ranges::max(patch) > 3 * patch[across]) rotate["axes"] = {across == 0 ? 1 : 0, across == 2 ? 1 : 2};
  }
  return Json::array({step("rotate", rotate), step("scale", {{"p", 0.2}}), step("noise", {{"p", 0.1}}),
                      step("blur", {{"p", 0.2}, {"channel_p", 0.5}}), step("brightness", {{"p", 0.15}}),
                      step("contrast", {{"p", 0.15}}), step("low_resolution", {{"p", 0.25}, {"channel_p", 0.5}}),
                      step("gamma", {{"p", 0.1}, {"invert", true}}), step("gamma", {{"p", 0.3}})});
}

// Tissue lies any way up, and its colours differ from one laboratory to the next.
Entry augment_of_slides(const Coords& patch) {
  Json steps = Json::array({step("flip", Json::object())});
  const bool is_square = patch[0] == patch[1];
  if (is_square) steps.push_back(step("rot90", Json::object()));
  steps.push_back(step("stain", {{"jitter", 0.05}}));
  return {"augment", steps,
          fmt::format("Flips, {}and the strength of each stain.", is_square ? "quarter turns, " : "")};
}

Entry augment_of(const Starter& starter) {
  if (starter.is_slide) return augment_of_slides(starter.grid.patch);
  if (!has_sides(starter.classes)) return {"augment", "nnunet", "Rotation, scaling, noise, blur, contrast and flips."};
  return {"augment", steps_that_keep_sides(starter.grid),
          "The steps of the preset nnunet without its flips, since some classes are named left or right."};
}

// Dealing by id can leave a fold of a small set empty, so the seed is the first that gives each most of its share.
uint64_t even_seed(const std::vector<std::string>& ids) {
  constexpr uint64_t kMostSeeds = 10'000;
  const int64_t least = std::max<int64_t>(1, std::ssize(ids) * 4 / 5 / kStarterFolds);
  for (DealSpec deal{.fold = 0, .folds = kStarterFolds}; deal.seed < kMostSeeds; ++deal.seed) {
    std::array<int64_t, kStarterFolds> sizes{};
    for (const std::string& id : ids) ++sizes.at(place_by_key(deal, key_of_id(id)));
    if (std::ranges::min(sizes) >= least) return deal.seed;
  }
  return 0;
}

Entry subjects_of(const Starter& starter, const std::string& manifest) {
  const SelectionSpec& own = starter.layout.selection;
  Entry entry{"subjects", Json::object()};
  if (is_dealt(starter)) entry.value = {{"folds", kStarterFolds}, {"fold", 0}, {"part", "train"}};
  if (!own.manifest.empty()) entry.value["manifest"] = own.manifest;
  if (!own.where.empty()) entry.value["where"] = own.where;
  if (own.deal.fold) entry.value["fold"] = *own.deal.fold;
  if (!own.deal.column.empty()) entry.value.update({{"deal", own.deal.column}, {"part", own.part}});
  if (entry.value.contains("fold")) entry.comment = "The part val is this fold, and the part train the others. ";
  if (is_split(starter))
    entry.comment += "A loader streams train unless it is given part=\"val\", or a command --part val.";
  if (!manifest.empty()) {
    entry.value.update({{"manifest", manifest}, {"deal", "fold"}});
    entry.comment += " The manifest lists the subjects with their folds; add new scans to it with patchfeed split.";
  } else if (const uint64_t seed = is_dealt(starter) ? even_seed(starter.usable) : 0; seed != 0) {
    entry.value["seed"] = seed;
  }
  if (!own.exclude.empty()) entry.value["exclude"] = own.exclude;
  if (entry.comment.empty()) entry.comment = "Which subjects there are.";
  return entry;
}

Json grid_of(const Starter& starter) {
  Coords overlap = starter.grid.patch;
  for (int axis = 0; axis < overlap.rank(); ++axis) overlap[axis] /= 4;
  return confined({{"kind", "grid"}, {"overlap", json_of(overlap)}, {"shard", "subject"}}, starter);
}

// It has the training subjects, and a part that is named val must not.
Entry part_to_predict(const Starter& starter) {
  Entry entry{
      "parts",
      {{"predict", {{"sampler", grid_of(starter)}, {"augment", Json::array()}}}},
      "The keys that a part replaces. A loader with part=\"predict\" covers each subject with windows, for a Stitcher. "
      "Those are the training subjects, so scores on them flatter a model. With five or more, rename it val, and add "
      "folds: 5 and fold: 0 under subjects."};
  if (!starter.keeps_within_label) return entry;
  // A volume is labelled in part so that a model does the rest, where there is no label to serve.
  Json& part = entry.value["predict"];
  part["sampler"].erase("within");
  part["sources"] = sources_of(starter).value;
  part["fields"] = fields_of(starter).value;
  for (const SourceSpec& label : starter.labels) {
    part["sources"].erase(label.name);
    part["fields"].erase(label.name);
  }
  return entry;
}

Entry part_to_validate(const Starter& starter) {
  return {
      "parts",
      {{"val", {{"sampler", grid_of(starter)}}}},
      fmt::format("The keys that a part replaces. val covers {}each of its subjects with windows, for a Stitcher, and "
                  "each rank gets whole subjects.",
                  starter.keeps_within_label ? "the labelled part of " : "")};
}

}  // namespace

bool is_dealt(const Starter& starter) {
  return std::ssize(starter.usable) >= kStarterFolds && !starter.layout.selection.deal.splits();
}

bool is_split(const Starter& starter) { return is_dealt(starter) || starter.layout.selection.deal.splits(); }

std::vector<Entry> entries_of(const Starter& starter, const std::string& manifest) {
  std::vector<Entry> entries{sources_of(starter)};
  const Entry subjects = subjects_of(starter, manifest);
  const bool has_subjects = !subjects.value.empty();
  if (has_subjects) entries.push_back(subjects);
  if (!starter.unpaired.empty()) {
    // Under that entry, it is one more of its keys.
    entries.push_back({has_subjects ? "  exclude" : "subjects",
                       has_subjects ? Json(starter.unpaired) : Json{{"exclude", starter.unpaired}},
                       "These lack a file. Add it, or leave them out:", true});
  }
  if (!starter.orientation.empty()) {
    entries.push_back({"orientation", starter.orientation, "The commonest orientation; any other is turned to it."});
  }
  if (starter.grid.spacing_differs) {
    std::vector<double> spacing;
    spacing.reserve(starter.grid.spacing.size());
    for (const double length : starter.grid.spacing)
      spacing.push_back(*parse_number<double>(fmt::format("{:.6g}", length)));
    entries.push_back({"spacing", spacing, "The subjects' voxels differ in size, so all are resampled to the median."});
    if (!starter.grid.unit.empty()) entries.push_back({"unit", starter.grid.unit});
  }
  entries.push_back(sampler_of(starter));
  entries.push_back(fields_of(starter));
  entries.push_back(augment_of(starter));
  entries.back().comment += fmt::format(" The part {} has none.", is_split(starter) ? "val" : "predict");
  entries.push_back({"batch", 2, "Rows in a batch of one rank."});
  entries.push_back({"seed", 0});
  entries.push_back(is_split(starter) ? part_to_validate(starter) : part_to_predict(starter));
  return entries;
}

}  // namespace patchfeed::cli
