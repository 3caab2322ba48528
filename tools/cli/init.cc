#include <filesystem>

#include "base/error.h"
#include "base/url.h"
#include "catalog/deal.h"
#include "formats/text_fields.h"
#include "inspection/pinned_deal.h"
#include "inspection/starter.h"
#include "json_output.h"
#include "local.h"
#include "starter_spec.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

bool is_users_text(std::string_view key) {
  return key == "path" || key == "manifest" || key == "where" || key == "colors" || key == "classes" ||
         trim(key) == "exclude";
}

std::string quoted_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

// YAML's flow style. JSON's strings are YAML's too. A line that grows long goes on below.
std::string flow_text(const Json& value, bool quoted = false) {
  constexpr size_t kWidth = 100;
  if (value.is_primitive()) return value.is_string() && !quoted ? value.get<std::string>() : quoted_text(value);
  std::string text;
  for (const auto& [key, item] : value.items()) {
    // The sampler's classes are numbers.
    const bool is_number =
        parse_number<int64_t>(key).has_value() && std::ranges::all_of(value, [](const Json& one) { return one == 1; });
    const std::string next = value.is_array() ? flow_text(item, quoted)
                                              : (quoted && !is_number ? quoted_text(key) : key) + ": " +
                                                    flow_text(item, quoted || is_users_text(key));
    const bool wraps = value.size() > 8 && text.size() - (text.rfind('\n') + 1) + next.size() > kWidth;
    text += (text.empty() ? "" : wraps ? ",\n    " : ", ") + next;
  }
  return value.is_array() ? "[" + text + "]" : "{" + text + "}";
}

std::string joined_lines(std::string text) {
  for (size_t at = 0; (at = text.find("\n    ", at)) != std::string::npos;) text.replace(at, 5, " ");
  return text;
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
                                              counted(starter.subjects, "subject")));
  if (!is_split(starter))
    text += comment_text("Under five values of {id} are usable, so none is held out for validation.");
  text += comment_text("Try it with patchfeed check, preview, plan and bench.");
  for (const std::string& note : starter.layout.notes) text += comment_text(note);
  for (const Entry& entry : entries) {
    if (!entry.comment.empty()) text += "\n" + comment_text(entry.comment);
    if (entry.is_suggestion || !entry.value.is_object() || entry.key == "sampler") {
      std::string value = flow_text(entry.value, is_users_text(entry.key));
      if (entry.is_suggestion) value = printable(joined_lines(value));
      text += fmt::format("{}{}: {}\n", entry.is_suggestion ? "# " : "", entry.key, value);
      continue;
    }
    text += entry.key + ":\n";
    for (const auto& [name, value] : entry.value.items())
      text += fmt::format("  {}: {}\n", name, flow_text(value, is_users_text(name)));
  }
  return text;
}

void check_writable_as_path(const std::string& path) {
  if (printable(path) == redacted(path)) return;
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
  const DealSpec deal{.fold = 0, .folds = kStarterFolds, .column = "fold"};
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
  // What is unpacked only to be looked at is not kept.
  Storage storage({.cache_size = 0});
  TerminalReporter reporter;
  const Starter starter = choose_starter(storage, recognize_layout(storage, flags.folder), flags.label, reporter);
  reporter.clear();
  for (const PathCandidate& one : starter.layout.candidates) check_writable_as_path(one.path);
  for (const std::string& note : starter.layout.notes) reporter.warn(note);
  if (!starter.unpaired.empty()) {
    reporter.warn("these subjects lack a file, which patchfeed check names: " + list_text(starter.unpaired, 8));
  }

  const std::string manifest = is_dealt(starter) && !flags.out.empty() && starter.layout.selection.manifest.empty()
                                   ? pin_folds(storage, starter, flags, reporter)
                                   : "";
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
             starter.layout.name, counted(starter.subjects, "subject"),
             manifest.empty() ? "" : ", whose folds are in " + manifest);
}

}  // namespace patchfeed::cli
