#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "catalog/space.h"
#include "recipe/job_spec.h"

namespace patchfeed {

// A field's `boxes` or `landmarks`.
struct AnnotationSpec {
  std::string key;   // in the spec, for messages
  std::string path;  // empty for the boxes of the patch's labels
  std::optional<int64_t> most;
  std::optional<Space> space;
  bool is_stored = false;  // the table counts the reference file's voxels
  // Columns' names; all are empty where the headings decide.
  std::vector<std::string> coordinates;
  std::vector<std::string> low;
  std::vector<std::string> high;
  std::vector<std::string> size;
  bool is_inclusive = false;
  std::string label;
  std::map<std::string, int64_t> classes;
  std::vector<Relabel> swap;  // both ways, sorted by `from`

  [[nodiscard]] bool is_in_world() const { return space.value_or(Space::kVoxels) != Space::kVoxels; }
};

// What is made of a field's patch.
struct OutputSpec {
  enum class Boundaries { kNone, kThick, kInner };

  // At most one of these five targets is set.
  int64_t one_hot = 0;
  std::vector<std::vector<Label>> regions;
  Boundaries boundaries = Boundaries::kNone;
  std::vector<Coords> affinities;
  bool renumbers = false;
  std::string target;          // its key; empty for none
  std::optional<DType> dtype;  // the target's

  std::optional<Label> ignore;
  std::vector<Coords> downsample;
  std::optional<AnnotationSpec> boxes;
  std::optional<AnnotationSpec> landmarks;

  [[nodiscard]] bool boxes_labels() const { return boxes && boxes->path.empty(); }
};

inline bool has_target(const FieldSpec& field) { return field.outputs && !field.outputs->target.empty(); }

}  // namespace patchfeed
