#pragma once

#include "inspection/roles.h"

namespace patchfeed {

// QuPath's class for what is to be passed over, such as a fold or a pen mark. It gets the highest label.
inline constexpr const char* kQuPathIgnore = "Ignore*";

// Gives the label's source the `classes`, `colors` or `remap` that make one array of plain labels of its files,
// numbered alike in all subjects. `image` is the path of what it is drawn on, or empty. Throws kData if no colours
// stand out.
void choose_classes(Storage& storage, const Examined& label, const std::string& image, const Roster& roster,
                    SourceSpec& source, std::vector<std::string>& notes, Reporter& reporter);

// Whether some classes are named for the left or the right side.
bool has_sides(const std::map<int64_t, std::string>& classes);

}  // namespace patchfeed
