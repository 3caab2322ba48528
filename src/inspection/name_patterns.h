#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// Guessing from file names which belong together.
namespace patchfeed {

// Whether a word of the name is "label", "mask", "seg" or the like.
bool names_a_label(std::string_view name);
// Whether the only such word is "mask". A mask is often the brain's or the body's, and no ground truth.
bool names_only_a_mask(std::string_view name);
// Whether it has one of these words, which are in lower case, in the singular or the plural.
bool has_word(std::string_view name, std::initializer_list<std::string_view> wanted);
// Whether a word of the name is "image", "scan", "raw" or the like.
bool names_an_image(std::string_view name);
bool names_training(std::string_view name);
// The name without its folders and its extension.
std::string stem_of(std::string_view path);
// Takes the names of labels out of `names`, and returns them.
std::vector<std::string> take_labels(std::vector<std::string>& names);

// Patterns with {id}, and how many subjects have each.
using PatternCounts = std::map<std::string, int64_t>;
// Those that more than half of `subjects` have, the commonest first.
std::vector<std::string> usual_patterns(const PatternCounts& counts, int64_t subjects);

struct Pairing {
  std::string label;  // empty if no name of an image shares a part with a label's
  std::vector<std::string> images;
  int64_t subjects = 0;
};
// Finds the part of the labels' file names that the most images' names have too, and puts {id} there.
Pairing pair_by_name(const std::vector<std::string>& images, const std::vector<std::string>& labels);

// Whether the name is the pattern's with something for {id}.
bool fits_pattern(std::string_view name, std::string_view pattern);

// "{id}.nii.gz", or whichever extension most of the names have.
std::string plain_pattern(const std::vector<std::string>& names);

}  // namespace patchfeed
