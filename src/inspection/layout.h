#pragma once

#include "cache/storage.h"
#include "catalog/source_spec.h"
#include "inspection/dataset_json.h"

namespace patchfeed {

// One array of each subject, which may be an image or a label.
struct PathCandidate {
  std::string path;                  // a pattern, as in a spec
  bool is_named_label = false;       // by a word in its name, or by its folder's
  std::vector<std::string> classes;  // where the path has {class}
};

// How a folder holds its subjects. Paths are absolute.
struct Layout {
  std::string name;  // such as "an nnU-Net raw dataset"
  std::string root;
  std::vector<PathCandidate> candidates;  // at least one
  // The dataset says which are its images and labels, so a subject that lacks one is a fault.
  bool is_certain = false;
  bool has_one_image = false;     // the first that is one, beside tables and variants
  bool wants_all_labels = false;  // the files say that each is a label of the image
  SelectionSpec selection;
  DatasetJson described;
  std::vector<std::string> seen;          // arrays that were found, to tell which of them a spec leaves out
  std::vector<std::string> unseen_cases;  // the {id} of each case's folder that was not looked into
  std::vector<std::string> notes;

  void add_candidates(const std::string& folder, const std::vector<std::string>& patterns, bool are_labels);
  void add_seen(const std::string& folder, const std::vector<std::string>& names);
  // As messages name it.
  [[nodiscard]] std::string from_root(const std::string& path) const {
    return path.starts_with(root + "/") ? path.substr(root.size() + 1) : path;
  }
};

// `path` is a folder, a container or a datalist. Goes by names, but for a look into a few files. Throws kData if it
// finds no arrays, or several datasets.
Layout recognize_layout(Storage& storage, const std::string& path);

}  // namespace patchfeed
