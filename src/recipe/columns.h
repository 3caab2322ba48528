#pragma once

#include <string>
#include <vector>

#include "catalog/catalog.h"
#include "recipe/job_spec.h"

namespace patchfeed {

// A tensor of one number a row, from the manifest or the table of points.
struct Column {
  std::string name;
  DType dtype = DType::kFloat64;
  bool of_points = false;
  size_t number = 0;  // among the point's numbers, or the subject's
  std::string heading;
};

// The spec's columns, then the points' further ones. Adds those that the manifest must supply to the spec's selection.
std::vector<Column> resolve_columns(Storage& storage, JobSpec& spec);

// Throws kData unless the column's dtype holds `value`, which belongs to the subject of that id.
void check_number(const Column& column, double value, FunctionRef<std::string()> subject);

}  // namespace patchfeed
