#pragma once

#include "catalog/grid_math.h"
#include "catalog/table.h"
#include "recipe/outputs/annotation_columns.h"
#include "recipe/outputs/output.h"

namespace patchfeed {

// A CSV file of boxes or landmarks. It is parsed once into a Table, so their number takes no memory. Immutable and
// thread-safe.
class AnnotationTable {
 public:
  // The context's catalog and `spec` are borrowed. Throws kData.
  AnnotationTable(const OutputContext& context, const AnnotationSpec& spec, bool are_boxes);

  [[nodiscard]] int64_t most_in_a_subject() const { return footer_.most; }
  // Of its rows, and of how they are read.
  [[nodiscard]] Digest digest() const;

  // Visits the subject's rows in the file's order, as boxes among the stream's voxels; a landmark's has no size. It
  // skips groups of rows around which `may_matter` refuses a box.
  void for_each(const Sample& sample, FunctionRef<bool(const Span&)> may_matter,
                FunctionRef<void(const Span&, int64_t label)> visit) const;

 private:
  class Builder;
  class Placer;
  struct Footer {
    int64_t records = 0;
    int64_t runs = 0;
    int64_t most = 0;
    int64_t strangers = 0;  // rows whose id is that of no file
    Digest digest;
  };

  [[nodiscard]] Coords find_axes() const;
  void find_units(const CsvReader& table);

  const Catalog& catalog_;
  const AnnotationSpec& spec_;
  AnnotationColumns columns_;
  Coords axes_;  // for each of the columns, its axis in the table's space
  // On those axes, the units that the headings name, in metres; or 0.
  Point place_units_{};
  Point size_units_{};
  std::shared_ptr<const Table> table_;
  Footer footer_;
};

}  // namespace patchfeed
