#include "formats/writing/array_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/mistyped_url.h"
#include "base/text.h"
#include "base/url.h"
#include "formats/text_fields.h"
#include "formats/volume.h"
#include "formats/writing/raw_file.h"
#include "formats/zarr/writer/zarr_folder.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr std::array kOutputFormats{&kNpyOutput,  &kHdf5Output, &kZarrOutput,      &kNiftiOutput, &kPackedNiftiOutput,
                                    &kTiffOutput, &kNrrdOutput, &kMetaImageOutput, &kMrcOutput};

const OutputFormat& format_by_extension(const ArrayName& array) {
  const std::string& file = array.file;
  std::vector<std::string> usual;
  for (const OutputFormat* format : kOutputFormats) {
    const std::vector<std::string_view> extensions = words(format->extensions);
    if (std::ranges::any_of(extensions, [&](std::string_view one) { return lowercase(file).ends_with(one); }))
      return *format;
    usual.emplace_back(extensions[0]);
  }
  if (image_of_label(file)) return kZarrOutput;
  refuse_mistyped_url(file);
  fail(ErrorCode::kUsage, "{}: end the name in one of {}, or name IMAGE.zarr/labels/NAME", array.text(),
       list_text(usual));
}

}  // namespace

std::string WriterSpec::file() const { return ArrayName::parse(name).file; }

const OutputFormat& output_format(const std::string& name) {
  const ArrayName array = ArrayName::parse(name);
  const OutputFormat& format = format_by_extension(array);
  if (!array.inner.empty() && !format.has_inner_path) {
    fail(ErrorCode::kUsage, "{}: only HDF5 output has an inner path; leave out ':{}'", array.text(), array.inner);
  }
  if (is_url(name) && !(format.is_folder && is_bucket_url(name))) {
    fail(ErrorCode::kUsage, "{}: a URL can only be a .zarr under s3://, gs:// or az://; name one, or a local file",
         array.text());
  }
  return format;
}

void check_codec(const WriterSpec& spec) {
  const std::vector<std::string_view> known = words(output_format(spec.name).codecs);
  const std::vector<std::string> codecs(known.begin(), known.end());
  const std::string& codec = spec.codec.empty() ? codecs.front() : spec.codec;
  if (std::ranges::count(codecs, codec) == 0) {
    fail(ErrorCode::kUsage, "{}: a file of this extension has no codec '{}'; use {}", spec.name, codec,
         list_text(codecs));
  }
  const int highest = codec == "zstd" ? 19 : codec == "none" ? 1 : 9;
  if (spec.level < 1 || spec.level > highest) {
    fail(ErrorCode::kUsage, "{}: codec {} has no level {}; {}", spec.name, codec, spec.level,
         highest == 1 ? "leave it out" : fmt::format("give 1 to {}", highest));
  }
}

DType widen_to_c_type(DType dtype) {
  return dtype == DType::kFloat16 ? DType::kFloat32 : dtype == DType::kBool ? DType::kUInt8 : dtype;
}

DType stored_dtype(const std::string& name, DType dtype) {
  const OutputFormat& format = output_format(name);
  if (dtype == DType::kBFloat16) return DType::kFloat32;
  return format.widen != nullptr ? format.widen(dtype) : dtype;
}

bool is_taken(const std::string& path) {
  if (is_url(path)) return !ZarrFolder(path).names().empty();
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

void check_free(const std::string& path, bool overwrite) {
  if (!overwrite && is_taken(path)) fail(ErrorCode::kData, "{}: exists; choose another name, or set overwrite", path);
}

void check_writable(const WriterSpec& spec) {
  const OutputFormat& format = output_format(spec.name);
  if (const DType stored = stored_dtype(spec.name, spec.dtype); stored != spec.dtype) {
    fail(ErrorCode::kUsage, "{}: its format has no {}; choose {}", spec.name, name_of(spec.dtype), name_of(stored));
  }
  if (!is_url(spec.name)) {
    std::error_code absent;
    if (!format.is_folder && fs::is_directory(fs::symlink_status(spec.file(), absent))) {
      fail(ErrorCode::kData, "{}: is a folder, so it is not replaced; choose another name", spec.file());
    }
    fs::path folder = fs::absolute(spec.file()).parent_path();
    while (fs::symlink_status(folder, absent).type() == fs::file_type::not_found) folder = folder.parent_path();
    if (faccessat(AT_FDCWD, (folder / ".").c_str(), W_OK | X_OK, AT_EACCESS) != 0) fail_to_write(spec.file());
  }
  if (format.check != nullptr) format.check(spec);
}

std::unique_ptr<ArrayWriter> open_writer(const WriterSpec& spec) {
  if (spec.run == nullptr) {
    check_free(spec.file(), spec.overwrite);
    check_writable(spec);
    if (!is_url(spec.name)) make_folder_for(spec.file());
  }
  return output_format(spec.name).open(spec);
}

}  // namespace patchfeed
