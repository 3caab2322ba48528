#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/format.h"

namespace patchfeed {
namespace {

struct Foreign {
  std::string_view name;
  size_t offset;
  std::string_view signature;
  std::string_view remedy;
};

constexpr std::string_view kFromMicroscope = "convert it to OME-TIFF with bfconvert";
constexpr std::array kForeign{
    Foreign{"NetCDF-3", 0, "CDF\x01", "convert it with nccopy -k nc4 IN OUT"},
    Foreign{"NetCDF-3", 0, "CDF\x02", "convert it with nccopy -k nc4 IN OUT"},
    Foreign{"NetCDF-3", 0, "CDF\x05", "convert it with nccopy -k nc4 IN OUT"},
    Foreign{"HDF4", 0, "\x0e\x03\x13\x01", "convert it with h4toh5"},
    Foreign{"MATLAB before 7.3", 0, "MATLAB 5.0", "save it again with -v7.3"},
    Foreign{"Zeiss CZI", 0, "ZISRAWFILE", kFromMicroscope},
    Foreign{"Nikon ND2", 0, "\xda\xce\xbe\x0a", kFromMicroscope},
    Foreign{"FITS", 0, "SIMPLE  =", "read it with astropy and save it with numpy.save"},
    Foreign{"a Git LFS pointer", 0, "version https://git-lfs", "fetch the data with git lfs pull"},
};

void refuse_file(const Probe& probe, const std::string& name) {
  for (const Foreign& foreign : kForeign) {
    if (probe.head.size() > foreign.offset && probe.head.substr(foreign.offset).starts_with(foreign.signature)) {
      fail(ErrorCode::kData, "{}: is {}, which patchfeed does not read; {}", name, foreign.name, foreign.remedy);
    }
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
