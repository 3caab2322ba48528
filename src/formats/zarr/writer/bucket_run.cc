#include <algorithm>

#include "base/error.h"
#include "base/number.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/text_fields.h"
#include "formats/zarr/writer/zarr_folder.h"
#include "formats/zarr/writer/zarr_run.h"
#include "store/object_store.h"

namespace patchfeed {
namespace {

constexpr int kRequestsInFlight = 16;
constexpr int64_t kMostHeldBytes = 16 * kMiB;
constexpr size_t kMostHeldChunks = 256;

// One object of the ledger. Its name says all this, so that one listing reads the whole ledger.
struct Entry {
  static std::optional<Entry> parse(std::string_view name) {
    const std::vector<std::string_view> parts = split(name, '_');
    const std::optional<int64_t> number = parse_number<int64_t>(parts[0]);
    if (parts.size() != 6 || !number) return std::nullopt;
    return Entry{*number,
                 std::string(parts[1]),
                 std::string(parts[2]),
                 std::string(parts[3]),
                 std::string(parts[4]),
                 std::string(parts[5])};
  }
  [[nodiscard]] std::string name() const {
    return fmt::format("{}_{}_{}_{}_{}_{}", attempt, settings, launch, kind, part, value);
  }
  [[nodiscard]] bool is_of_run(const Entry& other) const {
    return attempt == other.attempt && settings == other.settings && launch == other.launch;
  }

  // The first three name the run.
  int64_t attempt = 0;
  std::string settings;
  std::string launch;
  std::string kind;  // joined, progress or finished; and of the whole run, replaces or documents
  std::string part = "0";
  std::string value = "0";
};

// A bucket has no locks. So a rank only adds objects of its own to the ledger, and ranks that begin a new run at the
// same time all give it the number after the last. It takes listings that show what was put before them.
class BucketRun final : public ZarrRun {
 public:
  BucketRun(std::string url, Terms terms) : url_(std::move(url)), terms_(std::move(terms)) {
    // In this order, since a rank joins before it writes.
    const bool holds_array = !ZarrFolder(url_).holds_no_array();
    const std::vector<Entry> entries = read_ledger();
    const int64_t last = entries.empty() ? 0 : std::ranges::max(entries, {}, &Entry::attempt).attempt;
    const auto ours = std::ranges::find_if(entries, [&](const Entry& entry) {
      return entry.attempt == last && entry.settings == terms_.settings &&
             (terms_.resume || entry.launch == terms_.launch);
    });
    const auto has_our_part = [&](const Entry& entry) {
      return entry.is_of_run(*ours) && entry.kind == "joined" && entry.part == terms_.part;
    };
    if (ours != entries.end() && (terms_.resume || std::ranges::none_of(entries, has_our_part))) {
      joined_ = *ours;
      may_hold_old_chunks_ = is_in(entries, of_run("replaces"));
    } else {
      if (!terms_.overwrite && (holds_array || !entries.empty())) fail_other_run(url_, terms_);
      joined_ = {last + 1, terms_.settings, terms_.launch};
      may_hold_old_chunks_ = holds_array;
      if (holds_array) put_text(url_of(of_run("replaces")), "");
    }
    joined_ = entry("joined", random_token());
    put_text(url_of(joined_), "");
  }

  void describe(const ZarrDocuments& documents) override {
    check_own();
    const std::string known = store_.get(documents_url()).value_or("");
    if (known == to_text(documents)) return;
    if (!known.empty()) fail_other_array(url_);
    for (auto one = documents.unfinished.rbegin(); one != documents.unfinished.rend(); ++one) {
      put_text(url_ + "/" + one->first, one->second);
    }
    if (terms_.voxels == terms_.all_voxels) remove_all_but(documents.unfinished);
    put_text(documents_url(), to_text(documents));
  }

  void put(const std::string& key, std::span<const std::byte> bytes) override {
    if (bytes.empty() && !may_hold_old_chunks_) return;
    held_.emplace_back(key, std::vector(bytes.begin(), bytes.end()));
    held_bytes_ += std::ssize(bytes);
    if (held_bytes_ >= kMostHeldBytes || held_.size() >= kMostHeldChunks) flush();
  }

  void save_progress(const std::string& note) override {
    flush();
    put_text(url_of(entry("progress", "0")), note);
  }

  [[nodiscard]] std::string progress() const override {
    return terms_.resume ? store_.get(url_of(entry("progress", "0"))).value_or("") : "";
  }

  [[nodiscard]] bool has_old_chunks() const override { return may_hold_old_chunks_; }

  bool finish() override {
    flush();
    check_own();
    const Entry finished = entry("finished", std::to_string(terms_.voxels));
    put_text(url_of(finished), "");
    const std::vector<Entry> entries = read_ledger();
    int64_t voxels = 0;
    for (const Entry& one : entries) {
      if (one.is_of_run(joined_) && one.kind == "finished") voxels += parse_number<int64_t>(one.value).value_or(0);
    }
    if (voxels < terms_.all_voxels) return true;
    const ZarrDocuments documents = documents_in(store_.get(documents_url()).value_or(""));
    // Another rank that finished at the same time may have cleared the ledger.
    if (documents.finished.empty()) return ZarrFolder(url_).is_complete() && !is_in(read_ledger(), finished);
    try {
      write_coarser_levels(
          url_, documents.label, [&](const std::string& key, std::span<const std::byte> bytes) { put(key, bytes); },
          [&] { flush(); });
    } catch (const Error&) {
      // Such a rank may also have been quicker at this.
      if (!ZarrFolder(url_).is_complete()) throw;
      return true;
    }
    for (const auto& [key, text] : documents.finished) put_text(url_ + "/" + key, text);
    enter_in_labels(url_);
    run_in_parallel(std::ssize(entries), kRequestsInFlight, [&](int64_t i) { store_.remove(url_of(entries[i])); });
    return true;
  }

 private:
  static bool is_in(const std::vector<Entry>& entries, const Entry& wanted) {
    return std::ranges::count(entries, wanted.name(), &Entry::name) > 0;
  }
  [[nodiscard]] Entry entry(const char* kind, const std::string& value) const {
    return {joined_.attempt, joined_.settings, joined_.launch, kind, terms_.part, value};
  }
  [[nodiscard]] std::string url_of(const Entry& one) const {
    return fmt::format("{}/{}/{}", url_, kLedgerFolder, one.name());
  }
  [[nodiscard]] Entry of_run(const char* kind) const {
    return {joined_.attempt, joined_.settings, joined_.launch, kind};
  }
  [[nodiscard]] std::string documents_url() const { return url_of(of_run("documents")); }
  void put_text(const std::string& url, const std::string& text) const {
    store_.put(url, std::as_bytes(std::span(text)));
  }

  [[nodiscard]] std::vector<Entry> read_ledger() const {
    std::vector<Entry> entries;
    store_.list(url_ + "/" + kLedgerFolder, ObjectStore::Depth::kAll, [&](const ObjectStore::Listed& listed) {
      if (std::optional<Entry> one = Entry::parse(listed.name)) entries.push_back(std::move(*one));
      return true;
    });
    return entries;
  }

  void check_own() const {
    const std::vector<Entry> entries = read_ledger();
    const auto is_rival = [&](const Entry& one) { return one.attempt >= joined_.attempt && !one.is_of_run(joined_); };
    if (!is_in(entries, joined_) || std::ranges::any_of(entries, is_rival)) fail_taken_over(url_);
  }

  // Only for a lone writer. Ranks replace or remove each of their chunks instead.
  void remove_all_but(const ZarrDocuments::List& kept) {
    const std::string ledger = std::string(kLedgerFolder) + "/";
    store_.list(url_, ObjectStore::Depth::kAll, [&](const ObjectStore::Listed& listed) {
      const bool is_kept = std::ranges::any_of(kept, [&](const auto& one) { return one.first == listed.name; });
      if (!is_kept && !listed.name.starts_with(ledger)) held_.emplace_back(listed.name, std::vector<std::byte>());
      if (held_.size() >= kMostHeldChunks) flush();
      return true;
    });
    flush();
    may_hold_old_chunks_ = false;
  }

  void flush() {
    if (held_.empty()) return;
    check_own();
    run_in_parallel(std::ssize(held_), kRequestsInFlight, [&](int64_t i) {
      const auto& [key, bytes] = held_[i];
      bytes.empty() ? store_.remove(url_ + "/" + key) : store_.put(url_ + "/" + key, bytes);
    });
    held_.clear();
    held_bytes_ = 0;
  }

  ObjectStore store_;
  std::string url_;
  Terms terms_;
  Entry joined_;
  bool may_hold_old_chunks_ = true;
  std::vector<std::pair<std::string, std::vector<std::byte>>> held_;  // so that many go at once
  int64_t held_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ZarrRun> join_run_in_bucket(const std::string& url, const ZarrRun::Terms& terms) {
  return std::make_unique<BucketRun>(url, terms);
}

}  // namespace patchfeed
