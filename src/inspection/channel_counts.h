#pragma once

#include <string>
#include <vector>

#include "inspection/trial.h"

namespace patchfeed {

// Sets of photographs have a few pictures in grey, or with alpha, and a source needs the same channels in all subjects.
struct EvenChannels {
  bool drops_alpha = false;      // the image is to keep red, green and blue alone
  std::vector<std::string> odd;  // the subjects that still differ from most in some source
};

// The first source is the image, and the others are labels. There is at least one subject.
EvenChannels even_out_channels(const std::vector<TriedSubject>& subjects);

}  // namespace patchfeed
