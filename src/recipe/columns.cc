#include "recipe/columns.h"

#include <cmath>

#include "base/error.h"
#include "catalog/csv.h"
#include "sampling/points.h"

namespace patchfeed {

std::vector<Column> resolve_columns(Storage& storage, JobSpec& spec) {
  std::vector<std::string> of_points;
  if (spec.sampler.traits().has_points) {
    const PointColumns table = find_point_columns(storage, spec.sampler);
    for (const size_t column : table.numbers) of_points.push_back(table.header[column]);
  }
  SelectionSpec& selection = spec.catalog.selection;
  std::vector<Column> columns;
  std::vector<bool> claimed(of_points.size());
  for (const ColumnSpec& wanted : spec.columns) {
    const size_t number = std::ranges::find(of_points, plain_name(wanted.heading)) - of_points.begin();
    if (number < of_points.size()) {
      claimed[number] = true;
      columns.push_back({wanted.name, wanted.dtype, true, number, wanted.heading});
      continue;
    }
    if (selection.manifest.empty()) {
      fail(ErrorCode::kSpec, "fields.{}.column: no table has a numeric column '{}'; {}", wanted.name, wanted.heading,
           of_points.empty() ? "name one in subjects.manifest" : "use one of " + list_text(of_points));
    }
    columns.push_back({wanted.name, wanted.dtype, false, selection.columns.size(), wanted.heading});
    selection.columns.push_back(wanted.heading);
  }
  for (size_t number = 0; number < of_points.size(); ++number) {
    const std::string& name = of_points[number];
    if (claimed[number]) continue;
    if (!is_field_name(name)) {
      fail(ErrorCode::kData,
           "{}: column '{}' cannot name a tensor; rename it, or add a field such as extra: {{column: {}}}",
           spec.sampler.path, name, name);
    }
    columns.push_back({name, DType::kFloat64, true, number, name});
  }
  return columns;
}

void check_number(const Column& column, double value, FunctionRef<std::string()> subject) {
  // Beyond this, reading the text as float64 may have rounded it.
  const bool exact = kind_of(column.dtype) == 'f' || std::abs(value) < 0x1p53;
  if (exact && can_hold(column.dtype, value)) return;
  fail(ErrorCode::kData,
       "fields.{}: subject {} has {} in column {}, which {} cannot hold; fix it, or use a float dtype", column.name,
       subject(), std::isnan(value) ? "no value" : fmt::format("{}", value), column.heading, name_of(column.dtype));
}

}  // namespace patchfeed
