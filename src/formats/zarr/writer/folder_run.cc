#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "formats/writing/raw_file.h"
#include "formats/writing/staging.h"
#include "formats/zarr/writer/zarr_folder.h"
#include "formats/zarr/writer/zarr_run.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// `staging` is used only for a moment, or where files cannot be without a name.
bool write_whole(const std::string& path, const std::string& staging, std::span<const std::byte> bytes) {
  PendingFile file(path, 0666, staging);
  return file && write_fully(file.descriptor(), 0, bytes) && file.publish();
}

void remove_all_but(const std::string& folder, const std::set<std::string>& kept) {
  std::error_code error;
  std::vector<fs::path> doomed;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!kept.contains(entry.path().filename())) doomed.push_back(entry.path());
  }
  for (size_t i = 0; i < doomed.size() && !error; ++i) fs::remove_all(doomed[i], error);
  errno = error.value();
  if (error) fail_to_write(folder);
}

struct Ledger {
  std::string settings;
  std::string launch;
  std::string token;  // empty if there is no ledger
  std::string documents;
  std::set<std::string> joined;             // parts
  std::map<std::string, int64_t> finished;  // parts and their voxels
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Ledger, settings, launch, token, documents, joined, finished)
};

// The ledger is one file, changed under a lock. Chunks enter the array from their run's own folder, so those of a run
// that has lost that folder cannot.
class FolderRun final : public ZarrRun {
 public:
  FolderRun(std::string path, Terms terms)
      : path_(std::move(path)), ledger_folder_(fs::absolute(path_) / kLedgerFolder), terms_(std::move(terms)) {
    const ZarrFolder folder(path_);
    // A finished array is refused before anything is made in it. A run makes its ledger's folder first.
    if (std::error_code absent; !terms_.overwrite && !folder.holds_no_array() && !fs::exists(ledger_folder_, absent))
      fail_other_run(path_, terms_);
    Descriptor held;
    do {
      make_folder_for(ledger_folder_ + "/lock");
      held = lock();
    } while (!held);
    Ledger ledger = read_ledger();
    const bool awaits_us = ledger.launch == terms_.launch && !ledger.joined.contains(terms_.part);
    if (ledger.settings != terms_.settings || !(terms_.resume || awaits_us)) {
      if (!terms_.overwrite && (!ledger.token.empty() || !folder.holds_no_array())) fail_other_run(path_, terms_);
      const std::string old = ledger_folder_ + "/" + ledger.token;
      if (!ledger.token.empty() && std::rename(old.c_str(), (old + ".old").c_str()) != 0 && errno != ENOENT)
        fail_to_write(path_);
      ledger = {terms_.settings, terms_.launch, random_token()};
      make_folder_for(ledger_folder_ + "/" + ledger.token + "/chunk");
    }
    ledger.joined.insert(terms_.part);
    write_ledger(ledger);
    if (folder.holds_no_array()) write_documents({{"zarr.json", unfinished_placeholder()}});
    token_ = ledger.token;
  }

  void describe(const ZarrDocuments& documents) override {
    const Descriptor held = lock();
    Ledger ledger = own_ledger();
    if (ledger.documents == to_text(documents)) return;
    if (!ledger.documents.empty()) fail_other_array(path_);
    write_documents({{"zarr.json", unfinished_placeholder()}});
    remove_all_but(path_, {kLedgerFolder, "zarr.json"});
    write_documents(documents.unfinished);
    if (documents.unfinished.back().first != "zarr.json") unlink((path_ + "/zarr.json").c_str());
    ledger.documents = to_text(documents);
    write_ledger(ledger);
  }

  void put(const std::string& key, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    const std::string staged = own_file(writer_);
    const std::string path = path_ + "/" + key;
    if (write_whole(staged, staging_name(staged), bytes)) {
      make_folder_for(path);
      if (std::rename(staged.c_str(), path.c_str()) == 0) return;
    }
    fail_to_put(path);
  }

  void save_progress(const std::string& note) override {
    const std::string path = own_file("progress-" + terms_.part);
    if (!write_whole(path, staging_name(path), std::as_bytes(std::span(note)))) fail_to_put(path_);
  }

  [[nodiscard]] std::string progress() const override {
    std::string note;
    std::getline(std::ifstream(own_file("progress-" + terms_.part)), note);
    return note;
  }

  bool finish() override {
    Descriptor held = lock();
    Ledger ledger = own_ledger();
    ledger.finished[terms_.part] = terms_.voxels;
    int64_t voxels = 0;
    for (const auto& [part, count] : ledger.finished) voxels += count;
    if (voxels < terms_.all_voxels) {
      write_ledger(ledger);
      return true;
    }
    if (ledger.documents.empty()) return false;
    const ZarrDocuments documents = documents_in(ledger.documents);
    write_coarser_levels(
        path_, documents.label, [&](const std::string& key, std::span<const std::byte> bytes) { put(key, bytes); },
        [] {});
    write_documents(documents.finished);
    enter_in_labels(path_);
    remove_all_but(ledger_folder_, {"lock"});
    unlink((ledger_folder_ + "/lock").c_str());
    // NFS keeps an unlinked file in its folder while it is open.
    held = Descriptor();
    rmdir(ledger_folder_.c_str());
    return true;
  }

 private:
  [[nodiscard]] std::string own_file(const std::string& name) const {
    return fmt::format("{}/{}/{}", ledger_folder_, token_, name);
  }

  [[noreturn]] void fail_to_put(const std::string& path) const {
    const int cause = errno;
    if (read_ledger().token != token_) fail_taken_over(path_);
    errno = cause;
    fail_to_write(path);
  }

  // Empty if the ledger's folder is gone.
  [[nodiscard]] Descriptor lock() const {
    Descriptor held = open_locked(ledger_folder_ + "/lock", true);
    if (held || errno == ENOENT) return held;
    fail(ErrorCode::kResources,
         "{}: cannot lock it: {}; choose a writable folder that has locks, or use shard: subject", path_, errno_text());
  }

  [[nodiscard]] Ledger read_ledger() const try {
    return Json::parse(std::ifstream(ledger_folder_ + "/ledger.json")).get<Ledger>();
  } catch (const Json::exception&) {
    return {};
  }

  [[nodiscard]] Ledger own_ledger() const {
    Ledger ledger = read_ledger();
    if (ledger.token != token_) fail_taken_over(path_);
    return ledger;
  }

  void write_ledger(const Ledger& ledger) const {
    const std::string text = Json(ledger).dump();
    const std::string path = ledger_folder_ + "/ledger.json";
    if (!write_whole(path, staging_name(path), std::as_bytes(std::span(text)))) fail_to_write(path_);
  }

  void write_documents(const ZarrDocuments::List& documents) const {
    for (const auto& [key, text] : documents) {
      const std::string path = path_ + "/" + key;
      make_folder_for(path);
      if (!write_whole(path, staging_name(ledger_folder_ + "/document"), std::as_bytes(std::span(text))))
        fail_to_write(path_);
    }
  }

  std::string path_;
  std::string ledger_folder_;
  Terms terms_;
  std::string token_;  // of the run that this rank joined
  std::string writer_ = random_token();
};

}  // namespace

std::unique_ptr<ZarrRun> join_run_in_folder(const std::string& path, const ZarrRun::Terms& terms) {
  return std::make_unique<FolderRun>(path, terms);
}

}  // namespace patchfeed
