#include <filesystem>

#include "base/error.h"
#include "base/url.h"
#include "catalog/selection.h"
#include "inspection/pinned_deal.h"
#include "json_output.h"
#include "local.h"
#include "patchfeed/v1/spec.pb.h"
#include "spec/parts.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

// The spec's subjects, with a deal that has shares and a column.
CatalogSpec catalog_to_deal(const SplitFlags& flags) {
  v1::StreamSpec spec = read_spec(flags.spec);
  // The spec may name the column already, before there is a manifest.
  if (!spec.subjects().deal().empty() && spec.subjects().manifest().empty()) {
    spec.mutable_subjects()->set_manifest(fs::absolute(flags.out));
  }
  CatalogSpec catalog = job_of(spec, flags.part.empty() ? part_names(spec).front() : flags.part).catalog;
  DealSpec& deal = catalog.selection.deal;
  if (deal.folds == 0 && deal.split.empty()) {
    fail(ErrorCode::kSpec,
         "subjects: has no shares to deal by; add folds or split, as in subjects: {{folds: 5, fold: 0}}");
  }
  if (deal.column.empty()) deal.column = deal.fold ? "fold" : "part";
  return catalog;
}

class Splitter {
 public:
  explicit Splitter(const SplitFlags& flags)
      : flags_(flags), catalog_(catalog_to_deal(flags)), storage_(storage_options(flags.cache, flags.roots)) {
    std::string& manifest = catalog_.selection.manifest;
    if (!manifest.empty() && !is_url(storage_.roots.expand(manifest)) &&
        fs::weakly_canonical(storage_.roots.expand(manifest)) == out_) {
      writes_manifest_ = true;
      if (!out_exists_) manifest.clear();
    }
  }

  void run() {
    DealTable table = read_table();
    const std::set<std::string> chosen = choose(table);
    const int64_t dealt = table.deal(chosen, {catalog_.selection.group, flags_.stratify, flags_.by_id});
    std::map<std::string, int64_t> sizes;
    for (const auto& [id, place] : table.places()) sizes[place] += chosen.contains(id) ? 1 : 0;
    warn_of_empty_places(sizes);
    if (dealt > 0 || !writes_manifest_) write_file(out_, table.text());
    reporter_.clear();
    print(dealt, sizes);
  }

 private:
  [[nodiscard]] const DealSpec& deal() const { return catalog_.selection.deal; }

  DealTable read_table() {
    const std::string& manifest = catalog_.selection.manifest;
    const bool has_own = !manifest.empty() && !writes_manifest_;
    if (!has_own && !out_exists_) return DealTable(deal());
    DealTable table(storage_, has_own ? manifest : out_.string(), deal(), further_keys(catalog_.sources));
    if (table.was_datalist() && !has_own) {
      fail(ErrorCode::kData, "{}: is a datalist, and a deal is written as CSV; choose another --out", flags_.out);
    }
    bool loses = table.has_title() && !has_own;
    if (out_exists_ && !writes_manifest_) {
      const DealTable earlier(storage_, out_, deal());
      table.keep_places_of(earlier);
      loses = earlier.has_title() || !table.includes(earlier);
    }
    if (loses && !flags_.force) {
      fail(ErrorCode::kData,
           "{}: would lose a title, rows or columns in being written again; choose another --out, or give --force",
           flags_.out);
    }
    return table;
  }

  // The spec's subjects, of all parts. Those that the table lacks get a row, unless a user has to fill that in.
  std::set<std::string> choose(DealTable& table) {
    CatalogSpec all = catalog_;
    SelectionSpec& selection = all.selection;
    selection.part.clear();
    selection.deal = {};
    selection.weight.clear();
    selection.shares.clear();
    // A manifest that only pins the deal grows with the folders.
    if (table.was_dealt() && table.is_bare() && selection.where.empty() && selection.group.empty()) {
      selection.manifest.clear();
      std::erase_if(selection.exclude, [&](const std::string& id) { return table.has(id) && is_gone(id); });
    }
    std::vector<Unpaired> unpaired;
    const auto heartbeat = [&] { reporter_.progress("listing files", 0, 0); };
    const auto warn = [&](const Problem& problem) { reporter_.warn(problem.message); };
    std::set<std::string> chosen;
    // The scans that share an {id} share a row, and so a place.
    for (const Selected& one : select_subjects(storage_, all, heartbeat, warn, &unpaired))
      chosen.emplace(id_value(one.id, one.keys));
    if (!selection.manifest.empty()) return chosen;
    std::set<std::string> ids = chosen;
    if (further_keys(all.sources).empty()) ids.insert(selection.exclude.begin(), selection.exclude.end());
    for (const std::string& id : ids) table.add(id);
    return chosen;
  }

  bool is_gone(const std::string& id) {
    return !unmatched_ids(storage_, catalog_.sources, {id}, [] {}).empty();
  }

  void warn_of_empty_places(const std::map<std::string, int64_t>& sizes) {
    for (int64_t place = 0; place < deal().folds + std::ssize(deal().split); ++place) {
      const std::string name = name_of_place(deal(), place);
      if (sizes.contains(name) && sizes.at(name) > 0) continue;
      reporter_.warn(fmt::format("the {} {} has no subject; there are too few for its share",
                                 deal().fold ? "fold" : "part", name));
    }
  }

  void print(int64_t dealt, const std::map<std::string, int64_t>& sizes) const {
    if (flags_.json) {
      return print_json({{"manifest", out_.string()}, {"deal", deal().column}, {"dealt", dealt}, {"subjects", sizes}});
    }
    fmt::print("dealt {} into {}\n", counted(dealt, "subject"), printable(flags_.out));
    Table rows{{deal().column, "subjects"}};
    for (const auto& [place, size] : sizes) rows.push_back({place, std::to_string(size)});
    print_table(rows, "<>", "  ");
    const auto quoted = [](const std::string& text) { return Json(printable(text)).dump(); };
    fmt::print("the spec's subjects need these keys, beside their others:\n  manifest: {}\n  deal: {}\n", quoted(out_),
               quoted(deal().column));
  }

  const SplitFlags& flags_;
  CatalogSpec catalog_;
  Storage storage_;
  const fs::path out_ = fs::weakly_canonical(fs::absolute(flags_.out));
  const bool out_exists_ = fs::exists(out_);
  bool writes_manifest_ = false;  // the output is the spec's own manifest
  TerminalReporter reporter_;
};

}  // namespace

void pin_split(const SplitFlags& flags) { Splitter(flags).run(); }

}  // namespace patchfeed::cli
