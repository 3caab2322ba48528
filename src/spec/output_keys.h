#pragma once

#include "spec/keys.h"

// A field's keys for targets, boxes, landmarks and views. All throw kSpec, naming the key.
namespace patchfeed {

using LabelPairs = google::protobuf::Map<std::string, std::string>;

// A pair may be given one way, or both.
std::vector<Relabel> swap_from(const LabelPairs& pairs, const std::string& key);
// `spec` has its other keys already.
void add_outputs(const v1::Field& field, const SourceSpec& source, FieldSpec& spec);
// What depends on the sampler and the augmentation.
void check_outputs(const JobSpec& job);

}  // namespace patchfeed
