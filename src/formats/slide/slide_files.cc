#include "formats/slide/slide_files.h"

#include <tiffio.h>

#include <filesystem>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/tiff/directory.h"

namespace patchfeed::slide {
namespace {

namespace fs = std::filesystem;

constexpr uint16_t kNdpiTag = 65420;
constexpr int64_t kMaxKeyFileBytes = kMiB;  // OpenSlide refuses larger ones
constexpr size_t kMaxFiles = 4096;

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Their tiles overlap, or their levels are padded, or their pages are not what the tags say.
std::string_view tiff_vendor(const Probe& probe) {
  const tif::Directory first(*probe.file);
  // Beyond 4 GiB its first directory is not where the header says.
  if (first.has(kNdpiTag) || lowercase(probe.name.file).ends_with(".ndpi")) return "Hamamatsu";
  const std::string software = first.bytes(TIFFTAG_SOFTWARE, 16);
  const std::string description = first.bytes(TIFFTAG_IMAGEDESCRIPTION, kKiB);
  // Ventana's first page is the photograph of the label, which may be in strips.
  if (!first.has(TIFFTAG_TILEWIDTH) && !description.starts_with("Label")) return "";
  // A converter may copy the scanner's tags beside its own description.
  if (description.starts_with("Aperio") || contains(description, "<OME")) return "";
  if (software.starts_with("MedScan")) return "Trestle";
  if (software.starts_with("Philips") && contains(description, "DPUfsImport")) return "Philips";
  if (contains(description, "leica-microsystems.com/scn")) return "Leica";
  return contains(first.bytes(TIFFTAG_XMLPACKET, 16 * kKiB), "<iScan") ? "Ventana" : "";
}

class Finder {
 public:
  Finder(const Probe& probe, SlideFiles& found) : probe_(probe), found_(found) {}

  // Null if there is none, which OpenSlide reports if it matters.
  std::shared_ptr<const File> add(const std::string& path) {
    if (found_.named.size() == kMaxFiles) {
      fail(ErrorCode::kData, "{}: names more than {} files; export the slide again", probe_.name.file, kMaxFiles);
    }
    probe_.memory.add(Probe::kBytesForAFile);
    return found_.named.emplace_back(path, probe_.storage.files.open_if_present(path)).second;
  }

  // Adds the files that the KEY=NAME lines of `key_file` name, in `folder`.
  void add_listed(const File& key_file, const fs::path& folder) {
    if (key_file.size() > kMaxKeyFileBytes) return;
    probe_.memory.add(10 * key_file.size());
    const std::string text = key_file.read_text(0, key_file.size());
    for (std::string_view line : words(text, "\n")) {
      if (line.ends_with('\r')) line.remove_suffix(1);
      const size_t equals = line.find('=');
      const std::string_view key = trim(line.substr(0, equals));
      if (equals == std::string_view::npos || !names_file(key)) continue;
      std::string_view name = line.substr(equals + 1);
      name.remove_prefix(std::min(name.find_first_not_of(" \t\r\f\v"), name.size()));
      // A backslash starts an escape.
      if (name.find_first_of(std::string_view("/\\\0", 3)) != std::string_view::npos) {
        fail(ErrorCode::kData, "{}: its {} is not a file in the same folder; export the slide again", key_file.name(),
             key);
      }
      const std::shared_ptr<const File> file = name.empty() ? nullptr : add(folder / name);
      if (file && (key.starts_with("INDEXFILE") || key.starts_with("OptimisationFile")))
        found_.index_bytes += file->size();
    }
  }

 private:
  static bool names_file(std::string_view key) {
    return (key.starts_with("FILE_") && key != "FILE_COUNT") || key.starts_with("INDEXFILE") ||
           key.starts_with("ImageFile") || key.starts_with("MapFile") || key.starts_with("MacroImage") ||
           key.starts_with("OptimisationFile");
  }

  const Probe& probe_;
  SlideFiles& found_;
};

}  // namespace

std::string_view vendor_of(const Probe& probe) {
  const std::string& name = probe.name.file;
  if (probe.packing != Packing::kNone) return "";
  if (tif::has_signature(probe.head)) return tiff_vendor(probe);
  // The file itself is only a thumbnail, beside a folder of its name.
  if (name.ends_with(".mrxs")) return "MIRAX";
  if (name.ends_with(".svslide") && probe.head.starts_with("SQLite format 3")) return "Sakura";
  const std::string_view first_line = std::string_view(probe.head).substr(0, probe.head.find('\n'));
  return contains(first_line, "Virtual Microscope Specimen]") ? "Hamamatsu" : "";
}

SlideFiles SlideFiles::of(const Probe& probe) {
  // The other files lie beside the name that was given, even if that is a link.
  const fs::path given = probe.name.file;
  const fs::path folder =
      fs::path(probe.storage.files.look_at(given.has_parent_path() ? given.parent_path() : ".").real_path);
  SlideFiles found{folder / given.filename()};
  Finder finder(probe, found);
  if (finder.add(found.path) != probe.file) probe.file->fail_changed();
  // OpenSlide decides for itself which format it is, so this goes by all that it might take the file for.
  const std::string stem = found.path.substr(0, found.path.rfind('.'));
  if (tif::has_signature(probe.head)) {
    finder.add(stem + ".Full");
    return found;
  }
  finder.add_listed(*probe.file, folder);
  if (!found.path.ends_with(".mrxs")) return found;
  const std::shared_ptr<const File> key_file = finder.add(stem + "/Slidedat.ini");
  if (!key_file) {
    fail(ErrorCode::kData, "{}: its folder {} with Slidedat.ini is missing; copy that too", probe.name.file, stem);
  }
  finder.add_listed(*key_file, stem);
  return found;
}

void SlideFiles::check_names(FileTable& files) const {
  for (const auto& [name, file] : named) {
    const FileTable::Entry entry = files.look_at(name);
    if (file ? entry.real_path != file->real_path() : !entry.is_absent())
      (file ? file : named[0].second)->fail_changed();
    if (file) file->check_unchanged();
  }
}

}  // namespace patchfeed::slide
