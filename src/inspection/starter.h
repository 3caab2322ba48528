#pragma once

#include "base/reporter.h"
#include "inspection/layout.h"
#include "inspection/patch_choice.h"

namespace patchfeed {

// How an image is normalised.
enum class Scheme {
  kZscore,
  kCt,
  kRange,  // from its least to its greatest value
  kBytes,  // from 0 to 255
  kNone,
};

struct StarterImage {
  SourceSpec source;
  std::vector<Scheme> schemes;  // one for all its channels, or one for each
};

// The choices of a first spec that the data decides.
struct Starter {
  Layout layout;                     // whose selection excludes the subjects that lack a file, unless it is certain
  std::vector<StarterImage> images;  // one, unless they cannot be stacked
  std::vector<SourceSpec> labels;    // the sampler aims at the first
  std::vector<DType> label_dtypes;
  std::map<int64_t, std::string> classes;  // of the first label, where they have names
  bool aims_at_label = false;              // it has one channel
  bool keeps_within_label = false;         // which covers a part of the image
  bool is_label_cropped = false;           // to what it marks, so that the rest is background
  std::optional<int64_t> ignore;           // the first label's value for what is to stay out of the loss
  bool is_slide = false;
  std::string tissue;  // the path of a slide's mask, or empty

  int64_t subjects = 0;
  std::vector<std::string> ids;       // the values of {id}, in byte order
  std::vector<std::string> usable;    // those that have a subject with all its files, none of them found damaged
  std::vector<std::string> unpaired;  // the subjects that lack a file and are not excluded
  std::string orientation;            // the commonest; empty unless all have one
  PatchChoice grid;
};

// Reads the headers of some hundred subjects, and the values of a few. It passes over those that `patchfeed check` will
// report. `label` is as for choose_roles. Throws kData if none opens.
Starter choose_starter(Storage& storage, Layout layout, const std::string& label, Reporter& reporter);

}  // namespace patchfeed
