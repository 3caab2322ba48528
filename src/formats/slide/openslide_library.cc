#include "formats/slide/openslide_library.h"

#include "base/error.h"

#ifdef PATCHFEED_OPENSLIDE

#include <dlfcn.h>
#include <openslide.h>

#include <algorithm>

#include "formats/codecs.h"
#include "formats/text_fields.h"

namespace patchfeed::slide {
namespace {

constexpr int kMaxLevels = 64;

struct Library {
  void* handle = dlopen(PATCHFEED_OPENSLIDE, RTLD_NOW | RTLD_LOCAL);
  template <typename Function>
  Function* find(const char* name) const {
    return handle == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle, name));
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PATCHFEED_FUNCTION(name) decltype(&openslide_##name) name = find<decltype(openslide_##name)>("openslide_" #name)
  PATCHFEED_FUNCTION(open);
  PATCHFEED_FUNCTION(close);
  PATCHFEED_FUNCTION(get_error);
  PATCHFEED_FUNCTION(get_level_count);
  PATCHFEED_FUNCTION(get_level_dimensions);
  PATCHFEED_FUNCTION(get_level_downsample);
  PATCHFEED_FUNCTION(get_property_value);
  PATCHFEED_FUNCTION(read_region);
#undef PATCHFEED_FUNCTION
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

class LoadedSlide final : public OpenSlide {
 public:
  LoadedSlide(const std::string& path, const std::string& name)
      : slide_(library().open(path.c_str()), library().close) {
    const char* error = slide_ ? library().get_error(slide_.get()) : "it knows no such format";
    if (error == nullptr) return;
    fail(ErrorCode::kData, "{}: OpenSlide cannot open it ({}); copy or export the slide again", name, error);
  }

  [[nodiscard]] Header header() const override {
    Header header;
    header.levels.resize(std::clamp(library().get_level_count(slide_.get()), 0, kMaxLevels));
    for (int number = 0; Header::Level & level : header.levels) {
      library().get_level_dimensions(slide_.get(), number, &level.width, &level.height);
      level.downsample = library().get_level_downsample(slide_.get(), number++);
    }
    header.microns = {spacing_from(parse_number<double>(property(OPENSLIDE_PROPERTY_NAME_MPP_X)).value_or(0)),
                      spacing_from(parse_number<double>(property(OPENSLIDE_PROPERTY_NAME_MPP_Y)).value_or(0))};
    header.background =
        parse_number<uint32_t>(property(OPENSLIDE_PROPERTY_NAME_BACKGROUND_COLOR), 16).value_or(header.background);
    return header;
  }

  void read(int level, int64_t x, int64_t y, int64_t width, std::span<uint32_t> out) const override {
    library().read_region(slide_.get(), out.data(), x, y, level, width, std::ssize(out) / width);
    if (const char* error = library().get_error(slide_.get())) {
      throw ChunkFault(fmt::format("OpenSlide cannot read it ({})", error));
    }
  }

 private:
  [[nodiscard]] std::string_view property(const char* key) const {
    const char* value = library().get_property_value(slide_.get(), key);
    return value == nullptr ? "" : value;
  }

  std::unique_ptr<openslide_t, void (*)(openslide_t*)> slide_;
};

}  // namespace

void require_openslide(const std::string& name, std::string_view vendor) {
  if (library().handle != nullptr) return;
  fail(ErrorCode::kData, "{}: is a {} slide, which needs OpenSlide; install the package that has {}", name, vendor,
       PATCHFEED_OPENSLIDE);
}

std::unique_ptr<OpenSlide> open_slide(const std::string& path, const std::string& name) {
  return std::make_unique<LoadedSlide>(path, name);
}

}  // namespace patchfeed::slide

#else

namespace patchfeed::slide {

void require_openslide(const std::string& name, std::string_view vendor) {
  fail(ErrorCode::kData,
       "{}: is a {} slide, and this patchfeed was built without OpenSlide; build it with -DPATCHFEED_OPENSLIDE=ON, or "
       "convert the slide to a tiled TIFF",
       name, vendor);
}

std::unique_ptr<OpenSlide> open_slide(const std::string& /*path*/, const std::string& name) {
  fail(ErrorCode::kInternal, "{}: there is no OpenSlide to open it", name);
}

}  // namespace patchfeed::slide

#endif
