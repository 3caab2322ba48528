#include <fcntl.h>

#include <cstring>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "formats/writing/raw_file.h"
#include "formats/writing/staging.h"
#include "formats/zarr/complete.h"
#include "formats/zarr/writer/zarr_codec.h"
#include "formats/zarr/writer/zarr_folder.h"
#include "formats/zarr/writer/zarr_run.h"

namespace patchfeed {
namespace {

// A hidden folder that takes the output's name at the end.
class StagedZarr final : public ZarrTarget {
 public:
  explicit StagedZarr(const std::string& path) : path_(path), staging_(path) {}

  void describe(const ZarrDocuments& documents) override { documents_ = documents; }

  // The folder is flushed as a whole, which spares a flush for each file.
  void put(const std::string& key, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    const std::string path = staging_.get() + "/" + key;
    make_folder_for(path);
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file || !write_fully(file.get(), 0, bytes)) fail_to_write(path_);
  }

  bool finish() override {
    write_coarser_levels(
        staging_.get(), documents_.label,
        [&](const std::string& key, std::span<const std::byte> bytes) { put(key, bytes); }, [] {});
    for (const auto& [key, text] : documents_.finished) put(key, std::as_bytes(std::span(text)));
    staging_.publish_folder();
    enter_in_labels(path_);
    return true;
  }

 private:
  std::string path_;
  StagingPath staging_;
  ZarrDocuments documents_;
};

// Several threads may write at once.
class ZarrWriter final : public ArrayWriter {
 public:
  explicit ZarrWriter(const WriterSpec& spec)
      : spec_(spec),
        layout_(spec),
        element_size_(size_of(spec.dtype)),
        strides_(spec.chunk),
        fill_(fill_bits(spec)),
        target_(spec.run) {
    int64_t stride = element_size_;
    for (auto axis = layout_.order.rbegin(); axis != layout_.order.rend(); ++axis) {
      strides_[*axis] = std::exchange(stride, stride * spec.chunk[*axis]);
    }
    if (target_ == nullptr) {
      if (is_url(spec.name)) {
        own_target_ = join_run_in_bucket(spec.name, {"0", random_token(), "0", 1, 1, spec.overwrite});
      } else {
        own_target_ = std::make_unique<StagedZarr>(spec.name);
      }
      target_ = own_target_.get();
    }
    target_->describe(layout_.documents(spec));
  }

  void write(const View& elements) override {
    std::vector<std::byte> chunk(spec_.chunk.product() * element_size_);
    ZarrCodec codec(spec_);
    for_each_tile(elements.box, spec_.chunk, [&](const Box& part) {
      std::string key = layout_.chunk_folder();
      for (const int axis : layout_.order) key += "/" + std::to_string(part.start[axis] / spec_.chunk[axis]);
      if (part.size != spec_.chunk) clear(chunk);
      copy_elements(elements.slice(part), {chunk.data(), part, strides_}, element_size_);
      const std::span<const std::byte> stored = is_clear(chunk) ? std::span<const std::byte>() : codec.encode(chunk);
      const std::lock_guard lock(putting_);
      target_->put(key, stored);
    });
  }

  void finish() override { target_->finish(); }

 private:
  void clear(std::span<std::byte> chunk) const {
    const uint64_t bits = fill_.value_or(0);
    std::memcpy(chunk.data(), &bits, element_size_);
    for (size_t done = element_size_; done < chunk.size(); done *= 2) {
      std::memcpy(&chunk[done], chunk.data(), std::min(done, chunk.size() - done));
    }
  }

  [[nodiscard]] bool is_clear(std::span<const std::byte> chunk) const {
    return fill_ && std::memcmp(chunk.data(), &*fill_, element_size_) == 0 &&
           std::memcmp(chunk.data(), chunk.data() + element_size_, chunk.size() - element_size_) == 0;
  }

  WriterSpec spec_;
  ZarrLayout layout_;
  int64_t element_size_;
  Coords strides_;  // in a chunk, for each of the spec's axes
  std::optional<uint64_t> fill_;
  std::mutex putting_;
  std::unique_ptr<ZarrTarget> own_target_;
  ZarrTarget* target_;
};

// What may be replaced is one array, or an image from this writer to which nothing has been added.
void check_zarr_output(const WriterSpec& spec) {
  const ZarrLayout layout(spec);
  const ZarrFolder folder(spec.name);
  if (folder.holds_no_array()) return;
  const std::vector<std::string> names = folder.names();
  if (std::ranges::count(names, ".zarray") > 0 ||
      folder.document("zarr.json").value("node_type", nlohmann::json()) == "array") {
    return;
  }
  constexpr std::array<std::string_view, 6> kOwn{"zarr.json", ".zgroup", ".zattrs", "0", "c", kLedgerFolder};
  const auto is_own = [&](const std::string& name) {
    return std::ranges::count(kOwn, name) > 0 || (layout.is_label && without_digits(name).empty());
  };
  if (folder.attributes().contains(zarr::kCompleteAttribute) && std::ranges::all_of(names, is_own)) return;
  fail(ErrorCode::kData,
       "{}: is a folder but not a Zarr array, nor an image with only what patchfeed wrote, so it is not replaced; "
       "choose another name",
       spec.name);
}

}  // namespace

const OutputFormat kZarrOutput{
    .extensions = ".zarr",
    .codecs = "zstd blosc gzip none",
    .open = [](const WriterSpec& spec) -> std::unique_ptr<ArrayWriter> { return std::make_unique<ZarrWriter>(spec); },
    .check = check_zarr_output,
    .holds_place = [](const Geometry&) { return true; },
    .holds_nodata = true,
    .has_chunks = true,
    .is_folder = true};

}  // namespace patchfeed
