#pragma once

#include <optional>

#include "cache/storage.h"
#include "commands.h"
#include "recipe/job_spec.h"

namespace patchfeed::v1 {
class StreamSpec;
}

// For the commands that open files themselves, with no daemon.
namespace patchfeed::cli {

// As much of the file as a spec may have, and a byte more. Empty on failure, with errno set.
std::optional<std::string> head_of(const std::string& path);
// These throw kSpec.
JobSpec read_job(const std::string& path, const std::string& part, int64_t world = 1);
v1::StreamSpec read_spec(const std::string& path);
JobSpec job_of(const v1::StreamSpec& spec, const std::string& part, int64_t world = 1);
// One for each of the spec's parts, train first, or only the one for `part`.
std::vector<JobSpec> read_jobs(const std::string& path, const std::string& part);

// The flags, else the variables that a private daemon heeds, so that both use one cache. `roots` are NAME=DIR.
StorageOptions storage_options(const CacheFlags& flags, const std::vector<std::string>& roots = {});
// For a command that reads an array once or twice, and so uses the disk cache only on request.
StorageOptions one_pass_options(const CacheFlags& flags);
// The program's own size, with room to grow.
Budget::Share reserve_program(Budget& budget);
int reading_threads();

// Reads "64x64x64" or "64,64,64". Throws kUsage naming `option`.
Coords parse_shape(const std::string& text, std::string_view option);

// Throws kData if the name is taken and `force` is not set.
void check_replaceable(const std::string& path, bool force);
// The file appears whole or not at all. Throws kResources.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace patchfeed::cli
