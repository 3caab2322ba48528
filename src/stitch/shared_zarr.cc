#include "stitch/shared_zarr.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "base/error.h"
#include "formats/zarr/complete.h"
#include "stitch/raw_file.h"
#include "stitch/staging.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kLedgerFolder = "patchfeed-run";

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

}  // namespace

struct SharedZarr::Ledger {
  std::string run;
  std::string token;  // empty if there is no ledger
  std::string metadata;
  std::set<int64_t> joined;             // slabs' starts
  std::map<int64_t, int64_t> finished;  // slabs' starts and depths
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Ledger, run, token, metadata, joined, finished)
};

bool SharedZarr::holds_no_array(const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return true;
  const auto is_ledger = [](const fs::directory_entry& entry) { return entry.path().filename() == kLedgerFolder; };
  const fs::directory_iterator entries(path, error);
  return !error && std::all_of(entries, fs::directory_iterator(), is_ledger);
}

SharedZarr::SharedZarr(std::string path, const std::string& run, const Slab& slab, bool overwrite)
    : path_(std::move(path)), ledger_folder_(fs::absolute(path_) / kLedgerFolder), slab_(slab) {
  const auto refuse = [&] {
    fail(ErrorCode::kData, "{}: exists, from another run; choose another name, or set overwrite on every rank", path_);
  };
  // A finished array is refused before anything is made in it. A run makes its ledger's folder first.
  if (std::error_code absent; !overwrite && !holds_no_array(path_) && !fs::exists(ledger_folder_, absent)) refuse();
  Descriptor held;
  do {
    make_folder_for(ledger_folder_ + "/lock");
    held = lock();
  } while (!held);
  Ledger ledger = read_ledger();
  if (ledger.run != run || ledger.joined.contains(slab.start)) {
    if (!overwrite && (!ledger.token.empty() || !holds_no_array(path_))) refuse();
    // Chunks enter the array from their run's own folder, so those of a run that has lost it cannot.
    const std::string old = ledger_folder_ + "/" + ledger.token;
    if (!ledger.token.empty() && std::rename(old.c_str(), (old + ".old").c_str()) != 0 && errno != ENOENT)
      fail_to_write(path_);
    std::random_device random;
    ledger = {run, fmt::format("{:08x}{:08x}", random(), random())};
    make_folder_for(ledger_folder_ + "/" + ledger.token + "/chunk");
    if (holds_no_array(path_)) write_metadata(R"({"zarr_format": 3, "node_type": "array"})", false);
  }
  ledger.joined.insert(slab.start);
  write_ledger(ledger);
  token_ = ledger.token;
}

// Empty if the ledger's folder is gone.
Descriptor SharedZarr::lock() const {
  Descriptor held = open_locked(ledger_folder_ + "/lock", true);
  if (held || errno == ENOENT) return held;
  fail(ErrorCode::kResources, "{}: cannot lock it: {}; choose a writable folder that has locks, or use shard: subject",
       path_, errno_text());
}

SharedZarr::Ledger SharedZarr::read_ledger() const try {
  std::ifstream file(ledger_folder_ + "/ledger.json");
  return Json::parse(file).get<Ledger>();
} catch (const Json::exception&) {
  return {};
}

SharedZarr::Ledger SharedZarr::own_ledger() const {
  Ledger ledger = read_ledger();
  if (ledger.token != token_) fail_replaced();
  return ledger;
}

void SharedZarr::fail_replaced() const {
  fail(ErrorCode::kData,
       "{}: another run has taken it over, and two runs are never mixed; if that one has ended, remove the array and "
       "start all ranks again, with the same options",
       path_);
}

void SharedZarr::write_ledger(const Ledger& ledger) const {
  const std::string text = Json(ledger).dump();
  const std::string path = ledger_folder_ + "/ledger.json";
  if (!write_whole(path, staging_name(path), std::as_bytes(std::span(text)))) fail_to_write(path_);
}

void SharedZarr::write_metadata(const std::string& metadata, bool complete) const {
  Json json = Json::parse(metadata);
  json["attributes"][zarr::kCompleteAttribute] = complete;
  const std::string text = json.dump(2);
  const std::string staging = staging_name(ledger_folder_ + "/zarr.json");
  if (!write_whole(path_ + "/zarr.json", staging, std::as_bytes(std::span(text)))) fail_to_write(path_);
}

void SharedZarr::describe(const std::string& metadata) {
  const Descriptor held = lock();
  Ledger ledger = own_ledger();
  if (ledger.metadata == metadata) return;
  if (!ledger.metadata.empty()) {
    fail(ErrorCode::kUsage, "{}: another rank gave it another dtype or shape; give all ranks the same model", path_);
  }
  write_metadata(metadata, false);
  remove_all_but(path_, {kLedgerFolder, "zarr.json"});
  ledger.metadata = metadata;
  write_ledger(ledger);
}

void SharedZarr::put(const std::string& key, std::span<const std::byte> bytes) {
  const std::string staged = fmt::format("{}/{}/{}", ledger_folder_, token_, slab_.start);
  const std::string path = path_ + "/" + key;
  if (write_whole(staged, staging_name(staged), bytes)) {
    make_folder_for(path);
    if (std::rename(staged.c_str(), path.c_str()) == 0) return;
  }
  const int cause = errno;
  if (read_ledger().token != token_) fail_replaced();
  errno = cause;
  fail_to_write(path);
}

bool SharedZarr::finish() {
  Descriptor held = lock();
  Ledger ledger = own_ledger();
  ledger.finished[slab_.start] = slab_.depth;
  int64_t depth = 0;
  for (const auto& [start, one] : ledger.finished) depth += one;
  if (depth < slab_.total_depth) {
    write_ledger(ledger);
    return true;
  }
  if (ledger.metadata.empty()) return false;
  write_metadata(ledger.metadata, true);
  remove_all_but(ledger_folder_, {"lock"});
  unlink((ledger_folder_ + "/lock").c_str());
  // NFS keeps an unlinked file in its folder while it is open.
  held = Descriptor();
  rmdir(ledger_folder_.c_str());
  return true;
}

std::string launch_id(int64_t world) {
  const auto started_all = [&](const char* variable) { return environment(variable) == std::to_string(world); };
  if (started_all("WORLD_SIZE")) return environment("TORCHELASTIC_RUN_ID") + " " + environment("MASTER_PORT");
  if (started_all("OMPI_COMM_WORLD_SIZE")) return environment("PMIX_NAMESPACE");
  if (!started_all("SLURM_STEP_NUM_TASKS")) return "";
  return environment("SLURM_JOB_ID") + " " + environment("SLURM_STEP_ID") + " " + environment("SLURM_RESTART_COUNT");
}

}  // namespace patchfeed
