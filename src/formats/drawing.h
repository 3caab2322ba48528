#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "formats/volume.h"

namespace patchfeed {

// A label whose file does not settle its grid. Polygons and contours have none, and a DICOM SEG leaves out its empty
// slices. A volume that is one also derives from this.
class Drawing {
 public:
  virtual ~Drawing() = default;

  // If true, its spatial axes have length 1 and reads throw kData until it is drawn.
  [[nodiscard]] virtual bool lacks_grid() const = 0;
  // `spatial_axes` are those of `reference`, in its own order. The result does not borrow from either volume, and its
  // header places it like any other label's. It reads no file, and throws kData if the two do not go together.
  [[nodiscard]] virtual std::unique_ptr<Volume> draw_on(const Volume& reference, const Coords& spatial_axes) const = 0;
};

// What reading one that lacks a grid throws.
[[noreturn]] inline void fail_without_grid(const std::string& name) {
  fail(ErrorCode::kData,
       "{}: has no grid of its own; make it a source of a spec, beside the image that it was drawn on", name);
}

// Such a volume cannot be a subject's reference.
inline bool lacks_grid(const Volume& volume) {
  const auto* drawing = dynamic_cast<const Drawing*>(&volume);
  return drawing != nullptr && drawing->lacks_grid();
}

// `volume` itself, unless it is a Drawing.
inline std::shared_ptr<Volume> drawn_on(std::shared_ptr<Volume> volume, const Volume& reference,
                                        const Coords& spatial_axes) {
  const auto* drawing = dynamic_cast<const Drawing*>(volume.get());
  if (drawing == nullptr || volume.get() == &reference) return volume;
  return drawing->draw_on(reference, spatial_axes);
}

}  // namespace patchfeed
