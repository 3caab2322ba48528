#include "local.h"

#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/pending_file.h"
#include "base/url.h"
#include "formats/text_fields.h"
#include "spec/job_from_spec.h"
#include "spec/parts.h"
#include "spec/spec_yaml.h"

namespace patchfeed::cli {

namespace fs = std::filesystem;

std::optional<std::string> head_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxSpecBytes + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) return std::nullopt;
  text.resize(file.gcount());
  return text;
}

v1::StreamSpec read_spec(const std::string& path) {
  if (is_url(path)) {
    fail(ErrorCode::kSpec,
         "{0}: a spec is a local file, whose paths may be URLs; download it, or for data write one with: patchfeed "
         "init {0} --out job.yaml",
         redacted(path));
  }
  if (std::error_code absent; fs::is_directory(path, absent)) {
    fail(ErrorCode::kSpec, "{0}: is a folder, not a spec; write one with: patchfeed init {0} --out job.yaml", path);
  }
  const std::optional<std::string> text = head_of(path);
  if (!text) fail(ErrorCode::kSpec, "{}: cannot read the spec: {}; check the path", path, errno_text());
  return parse_spec(*text, path, fs::weakly_canonical(fs::absolute(path).parent_path()));
}

JobSpec job_of(const v1::StreamSpec& spec, const std::string& part, int64_t world) {
  v1::Open open;
  open.set_world(world);
  open.set_part(part);
  *open.mutable_spec() = spec;
  return job_from_spec(open);
}

JobSpec read_job(const std::string& path, const std::string& part, int64_t world) {
  return job_of(read_spec(path), part, world);
}

std::vector<JobSpec> read_jobs(const std::string& path, const std::string& part) {
  const v1::StreamSpec spec = read_spec(path);
  std::vector<JobSpec> jobs;
  for (const std::string& name : part.empty() ? part_names(spec) : std::vector{part})
    jobs.push_back(job_of(spec, name));
  return jobs;
}

StorageOptions storage_options(const CacheFlags& flags, const std::vector<std::string>& roots) {
  StorageOptions options{.cache_dir = flags.cache_dir.empty() ? environment("PATCHFEED_CACHE_DIR") : flags.cache_dir};
  options.roots.insert(options.roots.end(), roots.begin(), roots.end());
  const auto settle = [](int64_t& bytes, const std::string& given, const char* flag, const char* variable) {
    const std::string text = given.empty() ? environment(variable) : given;
    if (!text.empty()) bytes = parse_bytes(text, given.empty() ? variable : flag);
  };
  settle(options.memory, flags.memory, "--memory", "PATCHFEED_MEMORY");
  settle(options.cache_size, flags.cache_size, "--cache-size", "PATCHFEED_CACHE_SIZE");
  return options;
}

StorageOptions one_pass_options(const CacheFlags& flags) {
  StorageOptions options = storage_options(flags);
  if (flags.memory.empty()) options.memory = 256 * kMiB;
  if (flags.cache_dir.empty() && flags.cache_size.empty()) options.cache_size = 0;
  return options;
}

Budget::Share reserve_program(Budget& budget) { return budget.reserve(resident_set().now + 8 * kMiB, "the program"); }

int reading_threads() { return std::min(usable_cpus(), 8); }

Coords parse_shape(const std::string& text, std::string_view option) {
  const std::vector<std::string_view> parts = words(text, "xX,[] ");
  const auto is_length = [](std::string_view part) { return parse_number<int32_t>(part).value_or(0) > 0; };
  if (parts.empty() || parts.size() > kMaxRank || !std::ranges::all_of(parts, is_length)) {
    fail(ErrorCode::kUsage, "{}: '{}' is not a shape; write it like 64x64x64, slowest axis first", option, text);
  }
  Coords shape;
  for (const std::string_view part : parts) shape.push_back(*parse_number<int32_t>(part));
  return shape;
}

void check_replaceable(const std::string& path, bool force) {
  if (is_url(path)) fail(ErrorCode::kUsage, "{}: only Zarr is written to a bucket; give a local name", redacted(path));
  if (std::error_code absent; !force && fs::exists(fs::symlink_status(path, absent))) {
    fail(ErrorCode::kData, "{}: exists; choose another name, or replace it with --force", path);
  }
}

void write_file(const std::string& path, std::string_view bytes) {
  check_replaceable(path, true);
  PendingFile file(path, 0666);
  if (!file || !write_fully(file.descriptor(), 0, std::as_bytes(std::span(bytes))) || !file.publish()) {
    fail(ErrorCode::kResources, "{}: cannot write it: {}; choose another --out", path, errno_text());
  }
}

}  // namespace patchfeed::cli
