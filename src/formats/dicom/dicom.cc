// Finds the series in a file or a folder.

#include "formats/dicom/dicom.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "formats/derived_bytes.h"
#include "formats/dicom/volumes.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace dicom {

std::string modality_of(const DataSet& data) {
  const std::string_view code = data.text(Tag::kModality).substr(0, 16);
  return std::string(code.substr(0, code.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789")));
}

uint64_t frame_of_reference(std::span<const Header> headers) {
  std::set<std::string_view> uids;
  for (const Header& header : headers) {
    const DataSet& data = header.data;
    if (!data.has(Tag::kRois)) uids.insert(data.text(Tag::kFrameOfReference));
    data.for_each_item(Tag::kRois, [&](const DataSet& roi) {
      const std::string_view own = roi.text(Tag::kRoiFrameOfReference);
      uids.insert(own.empty() ? data.first_item(Tag::kReferencedFrames).text(Tag::kFrameOfReference) : own);
    });
  }
  return uids.size() != 1 || uids.begin()->empty() ? 0 : Digest().add(*uids.begin()).low();
}

namespace {

constexpr size_t kMaxFiles = 200'000;
constexpr size_t kFilesInARun = 256;
constexpr size_t kFilesToProbe = 8;

enum class Kind { kImage, kLocalizer, kSegmentation, kStructureSet, kOther };

struct Series {
  Kind kind = Kind::kImage;
  std::vector<Header> headers;
  std::string name;
};

struct Contents {
  DerivedBytes::Held records;
  std::vector<Series> series;
};

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  const std::string lower = lowercase(name);
  return std::ranges::any_of(endings, [&](std::string_view ending) { return lower.ends_with(ending); });
}

bool is_named_as_dicom(std::string_view name) { return ends_with_any(name, {".dcm", ".dicom", ".ima"}); }

// What the names of one series have in common.
std::string pattern_of(const File& file) { return without_digits(file.name().substr(file.name().rfind('/') + 1)); }

// Null for a folder.
std::shared_ptr<const File> open_member(Storage& storage, const std::string& path) try {
  return storage.files.open(path);
} catch (const Error&) {
  if (storage.files.look_at(path).is_folder()) return nullptr;
  throw;
}

bool folder_matches(const Probe& probe) {
  std::vector<std::string> names = names_in_folder(probe, probe.name.file);
  if (std::ranges::any_of(names, is_named_as_dicom)) return true;
  std::erase_if(names, [](const std::string& name) {
    return ends_with_any(name,
                         {".tif", ".tiff", ".png", ".jpg", ".jpeg", ".gz", ".nii", ".npy", ".json", ".txt", ".xml"});
  });
  std::ranges::sort(names);
  for (size_t i = 0, count = std::min(names.size(), kFilesToProbe); i < count; ++i) {
    try {
      const auto file = probe.storage.files.open(probe.name.file + "/" + names[i * names.size() / count]);
      if (looks_like_dicom(file->read_text(0, Probe::kHeadBytes))) return true;
    } catch (const Error&) {
      continue;  // a folder, say, which tells nothing
    }
  }
  return false;
}

std::vector<std::shared_ptr<const File>> files_in(const Probe& probe) {
  if (probe.file) return {probe.file};
  std::vector<std::string> paths = names_in_folder(probe, probe.name.file);
  if (paths.size() > kMaxFiles) {
    fail(ErrorCode::kData, "{}: has more than {} files, which is the limit for DICOM; give each series a folder",
         probe.name.file, kMaxFiles);
  }
  probe.memory.add(std::ssize(paths) * (Probe::kBytesForAFile + 3 * std::ssize(probe.name.file)));
  std::ranges::sort(paths);
  std::vector<std::shared_ptr<const File>> files;
  for (std::string& path : paths) path = fmt::format("{}/{}", probe.name.file, path);
  for (size_t i = 0; i < paths.size(); ++i) {
    if (i % kFilesInARun == 0) {
      probe.storage.files.look_ahead(std::span(paths).subspan(i, std::min(kFilesInARun, paths.size() - i)));
    }
    if (auto file = open_member(probe.storage, paths[i])) files.push_back(std::move(file));
  }
  return files;
}

// A record for each file, which holds its attributes.
void read_headers(const Probe& probe, std::span<const std::shared_ptr<const File>> files, DerivedBytes::Room room) {
  std::vector<std::string> records;
  int64_t size = 0;
  for (size_t first = 0; first < files.size(); first += kFilesInARun) {
    // Its memory goes back between runs, so that other threads get their turns.
    HeaderReader reader(probe.storage.budget, probe.name.file);
    for (const auto& file : files.subspan(first, std::min(kFilesInARun, files.size() - first))) {
      const std::string_view attributes = reader.read(file, Question::kHeader);
      probe.memory.add(std::ssize(attributes) + 128);
      records.emplace_back().reserve(sizeof(RecordHead) + attributes.size());
      append_record(records.back(), Tag::kItem, attributes);
      size += std::ssize(records.back());
    }
  }
  std::byte* out = room(size).data();
  for (const std::string& record : records) out = std::ranges::copy(std::as_bytes(std::span(record)), out).out;
}

// An image that is cut off in its header must not pass for a report, or the series would silently lose its end.
Kind kind_of(const DataSet& data, const std::set<std::string_view>& image_classes) {
  const std::string_view modality = data.text(Tag::kModality);
  const std::string_view sop_class =
      data.has(Tag::kStoredClass) ? data.text(Tag::kStoredClass) : data.text(Tag::kSopClass);
  if (data.has(Tag::kRois) && !data.has(Tag::kRows)) return Kind::kStructureSet;
  if (modality == "RTSTRUCT") return Kind::kStructureSet;
  if (modality == "SEG" && data.has(Tag::kRows)) return Kind::kSegmentation;
  constexpr std::string_view kSpectroscopy = "1.2.840.10008.5.1.4.1.1.4.2";
  const bool is_image = data.has(Tag::kPixelPlace) || (data.has(Tag::kRows) && sop_class != kSpectroscopy) ||
                        sop_class.empty() || image_classes.contains(sop_class);
  if (!is_image) return Kind::kOther;
  return data.text(Tag::kImageType).find("LOCALIZER") == std::string_view::npos ? Kind::kImage : Kind::kLocalizer;
}

std::string number_of(const Series& series) {
  const std::optional<double> number = series.headers[0].data.number(Tag::kSeriesNumber);
  return number ? fmt::format("{:.0f}", *number) : "0";
}

std::string kind_name(const Series& series) {
  if (series.kind == Kind::kLocalizer) return "LOCALIZER";
  const std::string modality = modality_of(series.headers[0].data);
  return modality.empty() ? "OT" : modality;
}

// By modality, since that is alike in all subjects and says nothing about them. Numbers are added where needed.
void name_series(std::vector<Series>& all) {
  for (Series& series : all) series.name = kind_name(series);
  for (const bool by_number : {true, false}) {
    std::map<std::string, int> counts;
    std::map<std::string, int> seen;
    for (const Series& series : all) ++counts[series.name];
    for (Series& series : all) {
      if (counts[series.name] == 1) continue;
      series.name += by_number ? "-" + number_of(series) : fmt::format(".{}", ++seen[series.name]);
    }
  }
}

std::vector<Series> series_in(const std::vector<Header>& headers) {
  std::set<std::string_view> image_classes;
  for (const Header& header : headers) {
    if (header.data.has(Tag::kPixelPlace)) image_classes.insert(header.data.text(Tag::kSopClass));
  }
  std::map<std::tuple<Kind, std::string_view, std::string_view>, Series> found;
  for (const Header& header : headers) {
    const Kind kind = kind_of(header.data, image_classes);
    if (kind == Kind::kOther) continue;
    if (kind != Kind::kStructureSet && !header.data.has(Tag::kPixelPlace))
      fail_damaged(*header.file, "it ends before its pixels");
    const bool stands_alone = kind == Kind::kSegmentation || kind == Kind::kStructureSet;
    Series& series =
        found[{kind, header.data.text(Tag::kSeriesUid), stands_alone ? std::string_view(header.file->name()) : ""}];
    series.kind = kind;
    series.headers.push_back(header);
  }
  std::vector<Series> all;
  all.reserve(found.size());
  for (auto& [key, series] : found) all.push_back(std::move(series));
  name_series(all);
  return all;
}

void require_gdcm([[maybe_unused]] const std::string& name) {
#ifndef PATCHFEED_DICOM
  fail(ErrorCode::kData,
       "{}: is DICOM, which this build of patchfeed leaves out; build it with -DPATCHFEED_DICOM=ON, or convert the "
       "series with dcm2niix",
       name);
#endif
}

Contents read_contents(const Probe& probe) {
  require_gdcm(probe.name.file);
  if (probe.file) probe.require_unpacked("DICOM");
  const std::vector<std::shared_ptr<const File>> files = files_in(probe);
  if (files.empty()) return {};
  Digest version = Digest().add("DICOM headers");
  for (const auto& file : files) version.add(file->version());
  Contents contents{std::make_shared<DerivedBytes>(probe.storage, version, files[0], [&](DerivedBytes::Room room) {
                      read_headers(probe, files, room);
                    })->get()};
  std::vector<Header> headers;
  std::vector<const File*> others;
  std::set<std::string> patterns;
  DataSet(contents.records.bytes).for_each_record([&](Tag, std::string_view attributes) {
    const std::shared_ptr<const File>& file = files[headers.size() + others.size()];
    if (attributes.empty()) return others.push_back(file.get());
    headers.push_back({file, DataSet(attributes)});
    patterns.insert(pattern_of(*file));
  });
  for (const File* file : others) {
    if (is_named_as_dicom(file->name()) || patterns.contains(pattern_of(*file))) {
      fail_damaged(*file, file->size() == 0 ? "it is empty" : "it does not start as one");
    }
  }
  contents.series = series_in(headers);
  return contents;
}

std::vector<std::string> names_of(const std::vector<const Series*>& all) {
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Series* series : all) {
    const size_t files = series->headers.size();
    names.push_back(fmt::format("/{} with {} file{}", series->name, files, files == 1 ? "" : "s"));
  }
  return names;
}

// `wanted` is in lower case.
bool answers_to(const Series& series, const std::string& wanted) {
  const DataSet& data = series.headers[0].data;
  const std::array names{series.name,
                         kind_name(series),
                         number_of(series),
                         kind_name(series) + "-" + number_of(series),
                         data.name(Tag::kSeriesDescription),
                         data.name(Tag::kSeriesUid)};
  return std::ranges::any_of(names, [&](const std::string& name) { return lowercase(name) == wanted; });
}

// For a folder that does not read as a whole. A damaged file is of the series whose files are named like it, and if
// there is none it may be of any.
bool may_hold_though_damaged(const Probe& probe, const std::string& wanted) {
  std::set<std::string> sound;
  std::set<std::string> damaged;
  const std::vector<std::shared_ptr<const File>> files = files_in(probe);
  HeaderReader reader(probe.storage.budget, probe.name.file);
  for (const auto& file : files) {
    try {
      const std::string_view attributes = reader.read(file, Question::kHeader);
      if (attributes.empty()) {
        if (is_named_as_dicom(file->name())) damaged.insert(pattern_of(*file));
        continue;
      }
      for (const Series& series : series_in({{file, DataSet(attributes)}})) {
        if (answers_to(series, wanted)) return true;
        sound.insert(pattern_of(*file));
      }
    } catch (const Error&) {
      damaged.insert(pattern_of(*file));
    }
  }
  return !std::ranges::includes(sound, damaged);
}

const Series& choose(const Probe& probe, const std::vector<Series>& all) {
  const std::string& path = probe.name.file;
  if (all.empty())
    fail(ErrorCode::kData, "{}: holds no DICOM image, SEG or RTSTRUCT; check that it is the right one", path);
  const auto those = [&](FunctionRef<bool(const Series&)> is_meant) {
    std::vector<const Series*> found;
    for (const Series& series : all) {
      if (is_meant(series)) found.push_back(&series);
    }
    return found;
  };
  const std::vector<const Series*> every = those([](const Series&) { return true; });
  std::vector<const Series*> meant;
  if (probe.name.inner.empty()) {
    meant = those([](const Series& series) { return series.kind == Kind::kImage; });
    if (meant.empty()) meant = every;
  } else {
    const std::string wanted = lowercase(probe.name.inner.substr(1));
    meant = those([&](const Series& series) { return lowercase(series.name) == wanted; });
    if (meant.empty()) meant = those([&](const Series& series) { return answers_to(series, wanted); });
    if (meant.size() > 1)
      meant =
          those([&](const Series& series) { return series.kind != Kind::kLocalizer && answers_to(series, wanted); });
  }
  if (meant.empty()) {
    fail(ErrorCode::kData, "{}: has no series {}; name one of {}", path, probe.name.inner, list_text(names_of(every)));
  }
  if (meant.size() > 1) {
    fail(ErrorCode::kData, "{}: holds {} series ({}); name one, as in {}:/{}, or by its SeriesDescription", path,
         meant.size(), list_text(names_of(meant)), path, meant[0]->name);
  }
  return *meant[0];
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const Contents contents = read_contents(probe);
  const Series& series = choose(probe, contents.series);
  if (series.kind == Kind::kSegmentation) return open_segmentation(probe, series.headers[0]);
  if (series.kind == Kind::kStructureSet) return open_structure_set(probe, series.headers[0]);
  return open_image(probe, series.headers);
}

std::vector<std::string> list(const Probe& probe) {
  const Contents contents = read_contents(probe);
  if (contents.series.size() <= 1) return {""};
  std::vector<std::string> arrays;
  arrays.reserve(contents.series.size());
  for (const Series& series : contents.series) arrays.push_back("/" + series.name);
  return arrays;
}

}  // namespace
}  // namespace dicom

const Format kDicomFormat{"DICOM", [](const Probe& probe) { return dicom::looks_like_dicom(probe.head); }, dicom::open};
const Format kDicomFolderFormat{"DICOM", dicom::folder_matches, dicom::open, dicom::list,
                                [](const Probe&) { return std::optional<std::string>(""); }};

bool holds_dicom(Storage& storage, const std::string& folder) { return dicom::folder_matches({storage, {folder, ""}}); }

bool may_hold_series(Storage& storage, const ArrayName& name) {
  dicom::require_gdcm(name.file);
  const std::string wanted = lowercase(name.inner.substr(1));
  try {
    const Probe probe{storage, name};
    const dicom::Contents contents = dicom::read_contents(probe);
    return std::ranges::any_of(contents.series, [&](const auto& series) { return dicom::answers_to(series, wanted); });
  } catch (const Error&) {
    try {
      return dicom::may_hold_though_damaged({storage, name}, wanted);
    } catch (const Error&) {
      return true;  // opening it will say what is wrong
    }
  }
}

}  // namespace patchfeed
