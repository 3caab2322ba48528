#pragma once

#include <memory>

#include "base/function_ref.h"
#include "catalog/path_pattern.h"
#include "catalog/subject.h"

// From the files that a source's path names to the one volume that it stands for.
namespace patchfeed {

using ArrayOpener = FunctionRef<std::shared_ptr<Volume>(const ArrayName&)>;

// What `open_file` gives for `name`, or the label that the source's classes or colors make of that. It borrows
// `source`. Throws kData.
std::shared_ptr<Volume> open_source_volume(Storage& storage, const SourceSpec& source, const ArrayName& name,
                                           ArrayOpener open_file);

// An absent source is opened as another subject's arrays. This replaces them with one that has their channels and
// dtype, no header, the stored voxels of `reference`, and nodata throughout.
void stand_in_for_absent(Subject& subject, const CatalogSpec& spec, const SourceArray& reference);
bool is_stand_in(const Volume& volume);

}  // namespace patchfeed
