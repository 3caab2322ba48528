#pragma once

#include <memory>

#include "base/random.h"
#include "sampling/sampler.h"

namespace patchfeed {

// The voxels that `label` and `weighted` aim at, and how one is drawn, as docs/order.md defines it. Thread-safe.
class Targets {
 public:
  virtual ~Targets() = default;

  [[nodiscard]] virtual bool has_any(int64_t subject) const = 0;
  // The subject must have some.
  [[nodiscard]] virtual Coords draw(int64_t number, const Subject& subject, const RandomWords& words,
                                    Reader& reader) const = 0;
  // Those of the spec's classes that no subject has, as the spec writes them.
  [[nodiscard]] virtual std::vector<std::string> absent_classes() const { return {}; }

  [[nodiscard]] virtual Digest digest(int64_t subject) const = 0;
  [[nodiscard]] virtual int64_t index_bytes() const = 0;
};

// These build any index that is not cached. The second is null unless the spec has a `background`.
std::unique_ptr<Targets> make_foreground(const SamplerContext& context);
std::unique_ptr<Targets> make_background(const SamplerContext& context);

// Gives the voxels of a subject's sampled box around which a window, once clamped into that, would touch `outside`.
std::function<Box(const Box&)> hole_of(const SamplerSpec& spec);

}  // namespace patchfeed
