#include "formats/zarr/writer/zarr_run.h"

#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "base/url.h"
#include "formats/zarr/complete.h"

namespace patchfeed {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LabelLevels::Level, shape, factors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LabelLevels, levels, chunk, dtype, codec, codec_level, fill, is_v2)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ZarrDocuments, unfinished, finished, label)

std::unique_ptr<ZarrRun> join_zarr_run(const std::string& path, const ZarrRun::Terms& terms) {
  return is_url(path) ? join_run_in_bucket(path, terms) : join_run_in_folder(path, terms);
}

void fail_other_run(const std::string& path, const ZarrRun::Terms& terms) {
  if (terms.resume) {
    fail(ErrorCode::kData,
         "{}: was begun with other windows, options or another number of ranks, so it cannot be resumed; give the same "
         "ones, or set overwrite in place of resume",
         path);
  }
  fail(ErrorCode::kData, "{}: exists, from another run; choose another name, or set overwrite or resume on every rank",
       path);
}

void fail_taken_over(const std::string& path) {
  fail(ErrorCode::kData,
       "{}: another run has taken it over, and two runs are never mixed; if that one has ended, remove the array and "
       "start all ranks again, with the same options",
       path);
}

void fail_other_array(const std::string& path) {
  fail(ErrorCode::kUsage, "{}: another rank or attempt gave it another dtype or shape; give all the same model", path);
}

std::string random_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string unfinished_placeholder() {
  return Json{{"zarr_format", 3}, {"node_type", "array"}, {"attributes", {{zarr::kCompleteAttribute, false}}}}.dump(2);
}

std::string to_text(const ZarrDocuments& documents) { return Json(documents).dump(); }

ZarrDocuments documents_in(const std::string& text) try {
  return Json::parse(text).get<ZarrDocuments>();
} catch (const Json::exception&) {
  return {};
}

}  // namespace patchfeed
