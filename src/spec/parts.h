#pragma once

#include "patchfeed/v1/feed.pb.h"
#include "recipe/job_spec.h"

// A spec's `parts`, such as train and val. Faults are kSpec, and name the key.
namespace patchfeed {

// Such a part has no augmentation but its own, and repeats its first epoch.
bool is_held_out(const std::string& part);

// The values of Open.part that give all of a spec's streams, train first. Where there is just one, it is empty.
std::vector<std::string> part_names(const v1::StreamSpec& spec);
// Empty where the spec has no `parts` and the client chose none.
std::string chosen_part(const v1::Open& open);

// The spec of one stream, with no `parts`. `part` may be empty.
v1::StreamSpec spec_of_part(const v1::StreamSpec& whole, const std::string& part);
// Tells `job`, which has its part and catalog from `spec`, where its statistics over the dataset come from.
void add_training(const v1::StreamSpec& whole, const v1::StreamSpec& spec, JobSpec& job);

}  // namespace patchfeed
