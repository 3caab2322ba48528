#pragma once

#include <memory>
#include <optional>
#include <string>

#include "catalog/catalog.h"
#include "commands.h"
#include "patch_planes.h"

namespace patchfeed::cli {

// What only a subject's files can tell a preview. Where they are out of reach, as behind another daemon, it knows
// nothing.
class PreviewFiles {
 public:
  // Settles which of the sources are labels.
  PreviewFiles(CatalogSpec& spec, const StreamFlags& flags);

  // From the row's NAME_affine, which has the drawn flips and turns.
  [[nodiscard]] PatchAxes axes_of(int64_t subject, const Tensor& affines, int64_t row) const;
  // Whether the first three channels of an image field are red, green and blue.
  [[nodiscard]] bool has_colors(int64_t subject, size_t source, std::span<const Patch> channels) const;
  // The spec's name for a class, or the file's; or empty.
  [[nodiscard]] std::string class_name(int64_t subject, size_t source, double label) const;

 private:
  const CatalogSpec& spec_;
  std::unique_ptr<Storage> storage_;
  std::optional<Catalog> catalog_;
};

}  // namespace patchfeed::cli
