#include <filesystem>

#include "base/error.h"
#include "catalog/deal.h"
#include "formats/text_fields.h"
#include "inspection/pinned_deal.h"
#include "inspection/starter.h"
#include "json_output.h"
#include "local.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

// Beyond this, a list of weights buries the spec, and the label index grows with each.
constexpr size_t kMostClassesListed = 32;
constexpr int64_t kFolds = 5;

// One key of the spec.
struct Entry {
  std::string key;
  Json value;
  std::string comment;
  bool is_suggestion = false;  // written as a comment
};

Json sources_of(const Starter& starter) {
  const Layout& layout = starter.layout;
  Json image{{"path", layout.images.size() == 1 ? Json(layout.images.front()) : Json(layout.images)}};
  if (!starter.image_axes.empty()) image["axes"] = starter.image_axes;
  Json sources{{"image", image}};
  if (!layout.label.empty()) sources["label"] = {{"path", layout.label}, {"kind", "label"}};
  return sources;
}

Entry sampler_of(const Layout& layout) {
  constexpr int kSamples = 500;
  if (layout.label.empty()) {
    return {"sampler", {{"kind", "uniform"}, {"samples", kSamples}}, "No labels were found, so windows lie anywhere."};
  }
  Entry entry{"sampler",
              {{"kind", "label"}, {"source", "label"}, {"samples", kSamples}, {"foreground", 0.33}},
              "An epoch has this many windows; a third lie on a labelled voxel, and the rest anywhere."};
  const auto& classes = layout.described.classes;
  if (classes.size() < 2 || classes.size() > kMostClassesListed) return entry;
  std::vector<std::string> names;
  for (const auto& [label, name] : classes) {
    entry.value["classes"][std::to_string(label)] = 1;
    names.push_back(fmt::format("{} {}", label, name));
  }
  entry.comment += " The classes weigh the same: " + list_text(names, kMostClassesListed) + ".";
  return entry;
}

Entry fields_of(const Starter& starter) {
  const std::vector<std::string>& channels = starter.layout.described.channels;
  const bool labelled = !starter.layout.label.empty();
  const bool is_ct = labelled && !channels.empty() &&
                     std::ranges::all_of(channels, [](const std::string& name) { return lowercase(name) == "ct"; });
  const Json size = json_of(starter.patch);
  Json fields{{"image",
               {{"source", "image"},
                {"size", size},
                {"normalize", is_ct ? Json{{"kind", "ct"}, {"mask", "label"}} : Json("zscore")}}}};
  if (labelled) fields["label"] = {{"source", "label"}, {"size", size}, {"dtype", name_of(starter.label_dtype)}};
  return {"fields", fields,
          fmt::format("The tensors of a batch. Sizes are in voxels, slowest axis first; the median subject has {}. {}",
                      shape_text(starter.median_shape),
                      is_ct ? "ct clips and scales by the labelled voxels of the training subjects."
                            : "zscore goes by each subject's own mean and deviation.")};
}

bool is_split(const Starter& starter) { return std::ssize(starter.usable) >= kFolds; }

// Dealing by id can leave a fold of a small set empty, so the seed is the first that gives each most of its share.
uint64_t even_seed(const std::vector<std::string>& ids) {
  constexpr uint64_t kMostSeeds = 10'000;
  const int64_t least = std::max<int64_t>(1, std::ssize(ids) * 4 / 5 / kFolds);
  for (DealSpec deal{.fold = 0, .folds = kFolds}; deal.seed < kMostSeeds; ++deal.seed) {
    std::array<int64_t, kFolds> sizes{};
    for (const std::string& id : ids) ++sizes.at(place_by_key(deal, key_of_id(id)));
    if (std::ranges::min(sizes) >= least) return deal.seed;
  }
  return 0;
}

// `manifest` pins the deal, or is empty.
Entry split_of(const Starter& starter, const std::string& manifest) {
  Entry entry{"subjects",
              {{"folds", kFolds}, {"fold", 0}, {"part", "train"}},
              "The part val is this fold, and the part train the others. A loader streams train unless it is given "
              "part=\"val\", or a command --part val."};
  if (!manifest.empty()) {
    entry.value.update({{"manifest", manifest}, {"deal", "fold"}});
    entry.comment += " The manifest lists the subjects with their folds; add new scans to it with patchfeed split.";
  } else if (const uint64_t seed = even_seed(starter.usable); seed != 0) {
    entry.value["seed"] = seed;
  }
  return entry;
}

Entry parts_of(const Starter& starter) {
  Coords overlap = starter.patch;
  for (int axis = 0; axis < overlap.rank(); ++axis) overlap[axis] /= 4;
  return {"parts",
          {{"val", {{"sampler", {{"kind", "grid"}, {"overlap", json_of(overlap)}, {"shard", "subject"}}}}}},
          "The keys that a part replaces. val covers each of its subjects with windows, for a Stitcher, and each rank "
          "gets whole subjects."};
}

std::vector<Entry> entries_of(const Starter& starter, const std::string& manifest) {
  const std::vector<std::string>& channels = starter.layout.described.channels;
  std::vector<Entry> entries{{"sources", sources_of(starter), "Files with the same {id} form one subject."}};
  if (starter.layout.images.size() > 1) entries.back().comment += " A list of paths stacks channels.";
  if (!channels.empty()) entries.back().comment += " The image holds " + list_text(channels) + ".";
  if (is_split(starter)) entries.push_back(split_of(starter, manifest));
  if (!starter.unpaired.empty()) {
    // Under the split, it is one more of that entry's keys.
    entries.push_back({is_split(starter) ? "  exclude" : "subjects",
                       is_split(starter) ? Json(starter.unpaired) : Json{{"exclude", starter.unpaired}},
                       "These lack a file. Add it, or leave them out:", true});
  }
  if (!starter.orientation.empty()) {
    entries.push_back({"orientation", starter.orientation, "The commonest orientation; any other is turned to it."});
  }
  if (starter.spacing_differs) {
    std::vector<double> spacing;
    for (const double step : starter.spacing) spacing.push_back(*parse_number<double>(fmt::format("{:.6g}", step)));
    entries.push_back({"spacing", spacing, "The subjects' voxels differ in size, so all are resampled to the median."});
  }
  entries.push_back(sampler_of(starter.layout));
  entries.push_back(fields_of(starter));
  entries.push_back(
      {"augment", "nnunet", "Rotation, scaling, noise, blur, contrast and flips. The part val has none."});
  if (!starter.spacing.empty() && std::ranges::max(starter.spacing) >= 3 * std::ranges::min(starter.spacing)) {
    entries.back().comment +=
        " These slices are thick and angles are in voxels, so consider a list of steps that rotates in plane only.";
  }
  entries.push_back({"batch", 2, "Rows in a batch of one rank."});
  entries.push_back({"seed", 0});
  if (is_split(starter)) entries.push_back(parts_of(starter));
  return entries;
}

bool is_users_text(std::string_view key) { return key == "path" || key == "manifest" || trim(key) == "exclude"; }

// YAML's flow style. JSON's strings are YAML's too.
std::string flow_text(const Json& value, bool quoted = false) {
  if (value.is_primitive()) {
    return value.is_string() && !quoted ? value.get<std::string>()
                                        : value.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items()) {
    items.push_back(value.is_array() ? flow_text(item, quoted) : key + ": " + flow_text(item, is_users_text(key)));
  }
  const std::string text = list_text(items, items.size());
  return value.is_array() ? "[" + text + "]" : "{" + text + "}";
}

std::string comment_text(const std::string& comment) {
  constexpr size_t kWidth = 110;
  const std::string safe = printable(comment);
  std::string text;
  size_t column = kWidth;
  for (const std::string_view word : words(safe)) {
    if (column + word.size() >= kWidth) {
      text += text.empty() ? "#" : "\n#";
      column = 1;
    }
    text.append(" ").append(word);
    column += 1 + word.size();
  }
  return text + "\n";
}

std::string yaml_of(const Starter& starter, const std::vector<Entry>& entries) {
  std::string text = comment_text(fmt::format("Written by patchfeed init for {}, with {}.", starter.layout.name,
                                              counted(std::ssize(starter.ids), "subject")));
  if (!is_split(starter)) text += comment_text("Under five are usable, so none is held out for validation.");
  text += comment_text("Try it with patchfeed check, preview, plan and bench.");
  for (const std::string& note : starter.layout.notes) text += comment_text(note);
  for (const Entry& entry : entries) {
    if (!entry.comment.empty()) text += "\n" + comment_text(entry.comment);
    if (entry.is_suggestion || !entry.value.is_object() || entry.key == "sampler") {
      text += fmt::format("{}{}: {}\n", entry.is_suggestion ? "# " : "", entry.key,
                          printable(flow_text(entry.value, is_users_text(entry.key))));
      continue;
    }
    text += entry.key + ":\n";
    for (const auto& [name, value] : entry.value.items())
      text += fmt::format("  {}: {}\n", name, flow_text(value, is_users_text(name)));
  }
  return text;
}

void check_writable_as_path(const std::string& path) {
  if (printable(path) == path) return;
  fail(ErrorCode::kData, "{}: a spec cannot hold a control character, or what is not UTF-8; rename it", path);
}

// Writes the manifest beside the spec, and returns its path; empty if an id or the path is one that they cannot hold.
std::string pin_folds(Storage& storage, const Starter& starter, const InitFlags& flags, Reporter& reporter) {
  namespace fs = std::filesystem;
  const fs::path spec = fs::absolute(flags.out);
  std::string path = fs::weakly_canonical(spec.parent_path()) / (spec.stem().string() + ".folds.csv");
  if (printable(path) != path || !std::ranges::all_of(starter.ids, fits_manifest)) {
    reporter.warn("the folds are not pinned, since a manifest cannot hold some of these names");
    return "";
  }
  check_replaceable(path, flags.force);
  const DealSpec deal{.fold = 0, .folds = kFolds, .column = "fold"};
  DealTable table(deal);
  for (const std::string& id : starter.ids) table.add(id);
  // Models may have been trained on an earlier deal.
  if (std::error_code absent; fs::exists(path, absent)) table.keep_places_of(DealTable(storage, path, deal));
  table.deal({starter.usable.begin(), starter.usable.end()}, {});
  write_file(path, table.text());
  return path;
}

}  // namespace

void init(const InitFlags& flags) {
  if (!flags.out.empty()) check_replaceable(flags.out, flags.force);
  Storage storage({});
  TerminalReporter reporter;
  const Starter starter = choose_starter(storage, recognize_layout(storage, flags.folder), reporter);
  reporter.clear();
  for (const std::string& path : starter.layout.images) check_writable_as_path(path);
  check_writable_as_path(starter.layout.label);
  for (const std::string& note : starter.layout.notes) reporter.warn(note);
  if (!starter.unpaired.empty()) {
    reporter.warn("these subjects lack a file, which patchfeed check names: " + list_text(starter.unpaired, 8));
  }

  const std::string manifest =
      is_split(starter) && !flags.out.empty() ? pin_folds(storage, starter, flags, reporter) : "";
  const std::vector<Entry> entries = entries_of(starter, manifest);
  Json spec;
  for (const Entry& entry : entries) {
    if (!entry.is_suggestion) spec[entry.key] = entry.value;
  }
  // Not in ASCII: YAML's parser refuses the escapes of characters beyond 16 bits, and the paths are printable.
  const std::string text = flags.json ? spec.dump(2) + "\n" : yaml_of(starter, entries);
  if (flags.out.empty()) return fmt::print("{}", text);
  write_file(flags.out, text);
  fmt::print(stderr, "wrote {0} for {1}, with {2}{3}; next: patchfeed check {0}\n", printable(flags.out),
             starter.layout.name, counted(std::ssize(starter.ids), "subject"),
             manifest.empty() ? "" : ", whose folds are in " + manifest);
}

}  // namespace patchfeed::cli
