#include "sampling/sampler.h"

#include "base/error.h"

namespace patchfeed {
namespace {

struct Row {
  std::string_view kind;
  std::unique_ptr<Sampler> (*make)(const SamplerContext&);
  SamplerTraits traits;
};

using Target = SamplerTraits::Target;
constexpr std::array kSamplers{
    Row{"dense", make_dense_sampler, {.draws_voxels = true, .shards = true}},
    Row{"grid", make_grid_sampler, {.tiles = true, .shards = true}},
    Row{"label", make_targeted_sampler, {.target = Target::kLabels, .is_random = true}},
    Row{"points", make_point_sampler, {.draws_voxels = true, .has_points = true}},
    Row{"uniform", make_uniform_sampler, {.is_random = true}},
    Row{"weighted", make_targeted_sampler, {.target = Target::kWeights, .is_random = true}},
    Row{"whole", make_whole_sampler, {.is_ragged = true, .shards = true}},
};

const Row& row_of(std::string_view kind) {
  for (const Row& row : kSamplers) {
    if (row.kind == kind) return row;
  }
  fail(ErrorCode::kInternal, "sampler.kind: '{}' has no implementation", kind);
}

}  // namespace

void Sampler::places_touching(int64_t /*subject*/, const Box& /*block*/, PlaceSink /*visit*/) const {
  fail(ErrorCode::kInternal, "shard: this sampler has no implementation of it");
}

const SamplerTraits& traits_of(std::string_view kind) { return row_of(kind).traits; }

std::unique_ptr<Sampler> make_sampler(const SamplerContext& context) { return row_of(context.spec.kind).make(context); }

}  // namespace patchfeed
