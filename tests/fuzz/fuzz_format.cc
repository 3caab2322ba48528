// The libFuzzer target of the format that FUZZ_FORMAT names. Any Error is a pass; a crash, a sanitizer's report,
// another exception or a large allocation is a finding.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/error.h"
#include "formats/b2nd/b2nd.h"
#include "formats/dicom/dicom.h"
#include "formats/drawing.h"
#include "formats/format.h"
#include "formats/masked_volume.h"
#include "formats/polygons/geojson.h"
#include "formats/slide/slide_files.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

// An input is the contents of its target's files, in order, with this between them. make_seeds.py agrees.
constexpr std::string_view kSeparator = "<NEXT FILE>";
constexpr int64_t kMaxWork = 4 * kMiB;

struct Target {
  const Format* format;
  std::vector<std::string> files;
  bool is_folder = false;  // else the first file is opened
};

const Target& target() {
  static const std::map<std::string, Target> targets{
      {"b2nd", {&kB2ndFormat, {"a.b2nd"}}},
      {"dicom", {&kDicomFolderFormat, {"a.dcm", "b.dcm"}, true}},
      {"geojson", {&kGeoJsonFormat, {"a.geojson"}}},
      {"metaimage", {&kMetaImageFormat, {"a.mhd", "a.raw"}}},
      {"mgh", {&kMghFormat, {"a.mgh"}}},
      {"mirax", {&kSlideFormat, {"a.mrxs", "a/Slidedat.ini", "a/Index.dat"}}},
      {"mrc", {&kMrcFormat, {"a.mrc"}}},
      {"n5", {&kN5Format, {"attributes.json", "s0/attributes.json", "s0/0/0", "s1/attributes.json"}, true}},
      {"nifti", {&kNiftiFormat, {"a.hdr", "a.img"}}},
      {"npy", {&kNpyFormat, {"a.npy"}}},
      {"npz", {&kNpzFormat, {"a.npz"}}},
      {"nrrd", {&kNrrdFormat, {"a.nhdr", "a.raw"}}},
      {"precomputed", {&kPrecomputedFormat, {"info", "s/0-4_0-3_0-2", "s/0.shard"}, true}},
      {"picture", {&kPictureFormat, {"a.png"}}},
      {"segy", {&kSegyFormat, {"a.sgy"}}},
      {"tiff", {&kTiffFormat, {"a.tif"}}},
      {"zarr",
       {&kZarrFormat,
        {"zarr.json", ".zgroup", ".zattrs", "0/zarr.json", "0/.zarray", "0/0.0", "0/c.0.0", "0/.zattrs", "x/zarr.json",
         "x/c.0", "crs/zarr.json"},
        true}},
      {"zipped_zarr", {&kZarrFormat, {"a.zip"}}}};
  return targets.at(FUZZ_FORMAT);
}

class Folder {
 public:
  Folder() {
    for (const std::string& name : target().files) fs::create_directories((data() / name).parent_path());
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  [[nodiscard]] fs::path data() const { return path_ / "data"; }
  [[nodiscard]] fs::path cache() const { return path_ / "cache"; }

 private:
  fs::path path_ = fs::temp_directory_path() / fmt::format("patchfeed-fuzz-{}", getpid());
};

void write_files(const fs::path& folder, std::string_view input) {
  for (const std::string& name : target().files) {
    const std::string_view content = input.substr(0, input.find(kSeparator));
    input.remove_prefix(std::min(input.size(), content.size() + kSeparator.size()));
    fs::remove(folder / name);
    if (!content.empty()) std::ofstream(folder / name, std::ios::binary) << content;
  }
}

// Touches the first and the last element of each piece, for the sanitizer to judge.
void read_corners(Volume& volume) {
  const ArrayInfo& info = volume.info();
  if (volume.working_bytes() > 4 * kMaxWork || (info.access == Access::kUnpacked && volume.mappable_bytes() > kMaxWork))
    return;
  volume.prepare([] {});
  for (const bool far : {false, true}) {
    Box box = Box::whole(info.shape);
    for (int axis = 0; axis < box.rank(); ++axis) {
      box.size[axis] = std::min<int64_t>(info.shape[axis], axis + 3 < box.rank() ? 1 : 3);
      if (far) box.start[axis] = info.shape[axis] - box.size[axis];
    }
    Reader reader(IoMode::kPread);
    volume.read(box, reader, [&](const View& piece) {
      Coords last = piece.box.start;
      for (int axis = 0; axis < box.rank(); ++axis) last[axis] = piece.box.end(axis) - 1;
      [[maybe_unused]] const volatile std::byte touched =
          *piece.data ^ piece.at(last)[size_of(info.encoding.dtype) - 1];
    });
  }
}

// A header to draw on.
class Reference final : public Volume {
 public:
  explicit Reference(Frame frame)
      : Volume("reference",
               {.shape = {3, 40, 40}, .affine = Affine{{{-1, 0, 0, 0}, {0, -1, 0, 0}, {0, 0, 2.5, 0}}}, .frame = frame},
               {}) {}

  void read(const Box& /*box*/, Reader& /*reader*/, PieceSink /*sink*/) const override {}
  void plan(const Box& /*box*/, ReadPlan& /*plan*/) const override {}
  [[nodiscard]] int64_t mappable_bytes() const override { return 0; }
};

void draw(const Drawing& drawing) {
  for (const Frame frame : {Frame::kPatient, Frame::kMap}) {
    const std::unique_ptr<Volume> drawn = drawing.draw_on(Reference(frame), {0, 1, 2});
    read_corners(*drawn);
    const Box all = Box::whole(drawn->info().shape);
    Reader reader(IoMode::kPread);
    if (all.size.product() < kMaxWork) drawn->read(all, reader, [](const View&) {});
  }
}

void fuzz(std::string_view input) {
  static const Folder folder;
  write_files(folder.data(), input);
  Storage storage({.roots = {folder.data()}, .memory = 256 * kMiB, .cache_dir = folder.cache(), .cache_size = 0});
  const Format& format = *target().format;
  Probe probe = target().is_folder ? Probe{storage, {folder.data(), ""}}
                                   : Probe::of_file(storage, {folder.data() / target().files[0], ""});
  if (!format.matches(probe)) return refuse_foreign_format(probe);
  // Ours is only the scan of the keys, in both files. OpenSlide parses the rest, in a process of its own.
  if (&format == &kSlideFormat) return slide::SlideFiles::of(probe).check_names(storage.files);
  std::vector<std::string> arrays = format.list == nullptr ? std::vector<std::string>{""} : format.list(probe);
  if (auto inner = format.main_array == nullptr ? std::nullopt : format.main_array(probe))
    arrays.insert(arrays.begin(), *inner);
  arrays.resize(std::min<size_t>(arrays.size(), 3));
  for (const std::string& inner : arrays) {
    probe.name.inner = inner;
    std::unique_ptr<Volume> volume = mark_missing(format.open(probe));
    if (const auto* drawing = dynamic_cast<const Drawing*>(volume.get())) draw(*drawing);
    read_corners(*volume);
    if (volume->info().levels.empty()) continue;
    probe.name.inner = volume->info().levels.back().name.inner;
    read_corners(*format.open(probe));
  }
}

}  // namespace
}  // namespace patchfeed

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    patchfeed::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const patchfeed::Error& error) {
    if (error.code() == patchfeed::ErrorCode::kInternal) throw;
  }
  return 0;
}
