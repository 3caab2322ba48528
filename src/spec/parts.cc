#include "spec/parts.h"

#include "spec/keys.h"
#include "spec/schema.h"

namespace patchfeed {
namespace {

bool splits(const v1::SubjectChoice& choice) { return !dealt_parts(choice).empty() || !choice.deal().empty(); }

// As far as the spec knows; a column may hold any name.
bool deals_to(const v1::SubjectChoice& choice, const std::string& part) {
  const std::vector<std::string> names = dealt_parts(choice);
  return names.empty() ? !choice.deal().empty() : std::ranges::count(names, part) > 0;
}

void replace_keys(v1::StreamSpec& spec, const v1::StreamSpec& part, const std::string& name) {
  if (!part.parts().empty()) refuse("parts." + name + ".parts", "a part has no parts; move them to the top");
  // `shard` has two places, and the part's own wins in either.
  if (!part.sampler().shard().empty()) spec.clear_shard();
  if (!part.shard().empty() && spec.has_sampler()) spec.mutable_sampler()->clear_shard();
  // So has `spacing`, as a list and by names.
  if (!part.named_spacing().empty()) spec.clear_spacing();
  if (!part.spacing().empty() || std::ranges::count(part.defaults(), "spacing") > 0) spec.clear_named_spacing();
  const auto* type = v1::StreamSpec::descriptor();
  for (int i = 0; i < type->field_count(); ++i) {
    if (is_set(part, *type->field(i)) || std::ranges::count(part.defaults(), type->field(i)->name()) > 0) {
      v1::StreamSpec::GetReflection()->ClearField(&spec, type->field(i));
    }
  }
  spec.MergeFrom(part);
}

// A source has one kind in all parts, though only one of them may have the sampler that shows it.
void mark_sampled_labels(const v1::StreamSpec& whole, v1::StreamSpec& spec) {
  const auto mark = [&](const v1::Sampler& sampler) {
    const auto source = spec.mutable_sources()->find(sampler.source());
    if (sampler.kind() != "label" || source == spec.mutable_sources()->end()) return;
    if (source->second.kind().empty()) source->second.set_kind("label");
  };
  mark(whole.sampler());
  for (const auto& [name, part] : whole.parts()) mark(part.sampler());
}

v1::StreamSpec with_part(const v1::StreamSpec& whole, const std::string& name) {
  v1::StreamSpec spec = whole;
  spec.clear_parts();
  if (is_held_out(name)) spec.clear_augment();
  if (const auto own = whole.parts().find(name); own != whole.parts().end()) replace_keys(spec, own->second, name);
  mark_sampled_labels(whole, spec);
  if (name.empty()) return spec;
  v1::SubjectChoice& choice = *spec.mutable_subjects();
  const bool states_its_part = whole.parts().contains(name) && !whole.parts().at(name).subjects().part().empty();
  if (!states_its_part) choice.set_part(splits(choice) ? name : "");
  return spec;
}

void check_part(const v1::StreamSpec& whole, const v1::SubjectChoice& choice, const std::string& name) {
  if (splits(choice) && !choice.part().empty() && !deals_to(choice, choice.part())) {
    const std::string names = list_text(dealt_parts(choice));
    if (!whole.parts().contains(name)) {
      refuse("subjects.part", fmt::format("the split has no part '{}'; give one of {}", choice.part(), names));
    }
    refuse("parts." + name,
           fmt::format("the split has no part '{}'; name it one of {}, or give it subjects of its own", name, names));
  }
  if (splits(choice) || name.empty() || name == "train" || whole.parts().contains(name)) return;
  if (!whole.parts().empty()) {
    refuse("parts",
           fmt::format(
               "has no part '{}', since it does not split; give one of {}, or add that part with subjects of its own",
               name, list_text(part_names(whole))));
  }
  refuse("subjects", fmt::format("has no part '{}', since it does not split; add folds or split, as in "
                                 "subjects: {{folds: 5, fold: 0}}",
                                 name));
}

// Whether only the choice of subjects can keep the two streams from the same voxels.
bool share_voxels(const v1::StreamSpec& a, const CatalogSpec& of_a, const v1::StreamSpec& b, const CatalogSpec& of_b) {
  const auto differ = [](const std::string& x, const std::string& y) { return !x.empty() && !y.empty() && x != y; };
  if (differ(a.sampler().mask(), b.sampler().mask()) || differ(a.sampler().path(), b.sampler().path())) return false;
  const int rank = of_a.region.rank();
  if (rank > 0 && rank == of_b.region.rank() && intersect(of_a.region, of_b.region).empty()) return false;
  if (differ(a.sampler().within(), b.sampler().within())) return false;
  const auto keeps_out_of = [](const v1::Sampler& sampler, const Box& region) {
    return region.rank() > 0 && sampler.outside_size() == region.rank() &&
           box_from(sampler.outside(), region.rank(), "sampler.outside").contains(region);
  };
  if (keeps_out_of(a.sampler(), of_b.region) || keeps_out_of(b.sampler(), of_a.region)) return false;
  const std::string& path = of_a.sources[reference_source(of_a.sources)].paths.front();
  return std::ranges::any_of(of_b.sources,
                             [&](const SourceSpec& source) { return std::ranges::count(source.paths, path) > 0; });
}

}  // namespace

bool is_held_out(const std::string& part) {
  return part == "val" || part == "valid" || part == "validation" || part == "test";
}

std::vector<std::string> part_names(const v1::StreamSpec& spec) {
  std::vector<std::string> names = dealt_parts(spec.subjects());
  if (spec.parts().empty() && (names.empty() || !spec.subjects().part().empty())) return {""};
  if (names.empty()) names.emplace_back("train");
  for (const auto& [name, part] : spec.parts()) names.push_back(name);
  std::ranges::sort(names, {}, [](const std::string& name) { return std::pair(name != "train", name); });
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::string chosen_part(const v1::Open& open) {
  const v1::StreamSpec& spec = open.spec();
  if (!open.part().empty() || spec.parts().empty()) return open.part();
  return spec.subjects().part().empty() ? "train" : spec.subjects().part();
}

v1::StreamSpec spec_of_part(const v1::StreamSpec& whole, const std::string& part) {
  // A misspelt name under `parts` would otherwise apply to nothing.
  if (!whole.parts().empty()) {
    for (const std::string& name : sorted_names(whole.parts(), "parts")) {
      check_part(whole, with_part(whole, name).subjects(), name);
    }
  }
  v1::StreamSpec spec = with_part(whole, part);
  check_part(whole, spec.subjects(), part);
  return spec;
}

void add_training(const v1::StreamSpec& whole, const v1::StreamSpec& spec, JobSpec& job) {
  const SelectionSpec& selection = job.catalog.selection;
  if (whole.parts().empty() && !selection.deal.splits()) {
    if (spec.sampler().kind() == "grid") job.lacks_training = "a grid stream with no split has none";
    return;
  }
  if ((job.part.empty() ? selection.part : job.part) == "train") return;
  const v1::StreamSpec training = with_part(whole, "train");
  const bool has_train = !splits(training.subjects()) || deals_to(training.subjects(), training.subjects().part());
  if (!has_train || training.sources().empty() || training.fields().empty()) {
    job.lacks_training = "the spec has none";
    return;
  }
  job.training = catalog_of(training);
  const auto states_subjects = [&](const std::string& name) {
    const auto part = whole.parts().find(name);
    return part != whole.parts().end() &&
           (part->second.has_subjects() || std::ranges::count(part->second.defaults(), "subjects") > 0);
  };
  const bool dealt_apart = selection.deal.splits() && !states_subjects(job.part) && !states_subjects("train");
  job.may_leak = is_held_out(job.part) && !dealt_apart && share_voxels(spec, job.catalog, training, *job.training);
}

}  // namespace patchfeed
