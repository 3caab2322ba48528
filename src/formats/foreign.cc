#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/format.h"
#include "formats/header_fields.h"

namespace patchfeed {
namespace {

using std::string_view_literals::operator""sv;

struct Foreign {
  std::string_view name;
  size_t offset;
  std::string_view signature;
  std::string_view remedy;
};

constexpr std::string_view kFromPicture = "convert it to TIFF, as with magick IN OUT.tif";
constexpr std::string_view kFromMicroscope = "convert it to OME-TIFF with bfconvert";
constexpr std::array kForeign{
    Foreign{"NetCDF-3", 0, "CDF\x01", "convert it with nccopy -k nc4 IN OUT"},
    Foreign{"NetCDF-3", 0, "CDF\x02", "convert it with nccopy -k nc4 IN OUT"},
    Foreign{"NetCDF-3", 0, "CDF\x05", "convert it with nccopy -k nc4 IN OUT"},
    Foreign{"HDF4", 0, "\x0e\x03\x13\x01", "convert it with h4toh5"},
    Foreign{"MATLAB before 7.3", 0, "MATLAB 5.0", "save it again with -v7.3"},
    Foreign{"PNG", 0, "\x89PNG", kFromPicture},
    Foreign{"JPEG", 0, "\xff\xd8\xff", kFromPicture},
    Foreign{"Zeiss CZI", 0, "ZISRAWFILE", kFromMicroscope},
    Foreign{"Nikon ND2", 0, "\xda\xce\xbe\x0a", kFromMicroscope},
    Foreign{"FITS", 0, "SIMPLE  =", "read it with astropy and save it with numpy.save"},
    Foreign{"a Git LFS pointer", 0, "version https://git-lfs", "fetch the data with git lfs pull"},
};

// It has no signature: a text header whose lines start with C, in ASCII or EBCDIC, then a sample format's code.
bool is_segy(const Probe& probe) {
  constexpr int64_t kHeaderBytes = 3600;
  constexpr size_t kFormatCodeAt = 3224;
  const std::string header = probe.read_head(kHeaderBytes);
  if (std::ssize(header) < kHeaderBytes) return false;
  const auto is_code = [&](bool swapped) {
    const int code = HeaderFields(header, swapped).get<int16_t>(kFormatCodeAt);
    return code >= 1 && code <= 16;
  };
  return "C\xc3 \x40"sv.find(header[0]) != std::string_view::npos && (is_code(true) || is_code(false));
}

void refuse_file(const Probe& probe, const std::string& name) {
  for (const Foreign& foreign : kForeign) {
    if (probe.head.size() > foreign.offset && probe.head.substr(foreign.offset).starts_with(foreign.signature)) {
      fail(ErrorCode::kData, "{}: is {}, which patchfeed does not read; {}", name, foreign.name, foreign.remedy);
    }
  }
  if (is_segy(probe)) {
    fail(ErrorCode::kData,
         "{}: is SEG-Y, which patchfeed does not read; convert it with numpy.save(OUT, segyio.tools.cube(IN))", name);
  }
}

}  // namespace

void refuse_foreign_format(const Probe& probe) {
  if (probe.file) return refuse_file(probe, probe.name.file);
  std::vector<std::string> names = names_in_folder(probe, probe.name.file);
  std::ranges::sort(names);
  names.resize(std::min<size_t>(names.size(), 4));
  for (const std::string& name : names) {
    std::optional<Probe> member;
    try {
      member.emplace(Probe::of_file(probe.storage, {probe.name.file + "/" + name, ""}));
    } catch (const Error&) {
      continue;  // a folder, say, which tells nothing
    }
    refuse_file(*member, probe.name.file);
  }
}

}  // namespace patchfeed
