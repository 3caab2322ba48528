#pragma once

#include "recipe/outputs.h"
#include "recipe/outputs/output_spec.h"

// What a kind of output is made of. Each has a file in this folder, a row in the table of outputs.cc, and a key in
// spec.proto.
namespace patchfeed {

// One field of one sample, once its patch is composed.
struct OutputRow {
  const Sample& sample;
  const Augmentation& augmentation;
  // Where a target or the boxes of its labels need them: the patch's labels, dense, in the field's integer dtype.
  const std::byte* labels;
  Coords size;                          // of the patch
  MutableView served;                   // the field's own tensor, [channel, *size]
  std::span<std::byte* const> tensors;  // the row in each of the output's own
  std::span<std::byte> scratch;
};

// It reads no volume, so the field's reads are all that a sample plans. Immutable and thread-safe.
class Output {
 public:
  virtual ~Output() = default;

  // Those that it adds to a batch.
  [[nodiscard]] virtual std::vector<RowTensor> tensors() const { return {}; }
  [[nodiscard]] virtual int64_t scratch_bytes() const { return 0; }
  // Saved state holds what this adds.
  virtual void add_to(Digest& digest) const = 0;
  virtual void write(const OutputRow& row) const = 0;
};

// What making an output takes. It may keep all these references but the reporter.
struct OutputContext {
  Storage& storage;
  const Catalog& catalog;
  const JobSpec& job;
  Field& field;  // a target sets what it serves
  const OutputSpec& spec;
  Reporter& reporter;
};

// The rows of the table. Each gives null unless the field asks for its kind.
std::shared_ptr<const Output> make_one_hot(const OutputContext& context);
std::shared_ptr<const Output> make_regions(const OutputContext& context);
std::shared_ptr<const Output> make_boundaries(const OutputContext& context);
std::shared_ptr<const Output> make_affinities(const OutputContext& context);
std::shared_ptr<const Output> make_renumbering(const OutputContext& context);
std::shared_ptr<const Output> make_plain_labels(const OutputContext& context);
std::shared_ptr<const Output> make_downsampling(const OutputContext& context);
std::shared_ptr<const Output> make_label_boxes(const OutputContext& context);
std::shared_ptr<const Output> make_table_boxes(const OutputContext& context);
std::shared_ptr<const Output> make_landmarks(const OutputContext& context);

// Whether the field's patch is composed in scratch, so that a target or make_plain_labels writes its tensor.
bool is_staged(const Field& field);
// Makes the field serve a target of so many channels.
void serve_target(const OutputContext& context, int64_t channels, DType usual_dtype);
// The shape of a row of a tensor beside the field's, without the axes that `squeeze` drops from that one.
Coords squeezed_like(const Field& field, const Coords& shape);

}  // namespace patchfeed
