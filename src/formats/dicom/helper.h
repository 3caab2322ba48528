#pragma once

#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/text.h"
#include "formats/dicom/messages.h"

namespace patchfeed::dicom {

// What a helper takes beside Request::memory. Whoever asks has both from the budget.
inline constexpr int64_t kHelperBytes = 16 * kMiB;

// Has a helper process answer, and puts an answer of kDone into what `room` gives for its size. That may be empty to
// refuse it. A helper that dies of the bytes counts as kDamaged. Helpers start on demand, one for each thread that asks
// at once, and end after two idle seconds. It waits for no store. Throws kUnavailable naming `name` if none starts.
// Thread-safe.
Outcome ask_helper(const std::string& name, Request request, std::span<const std::byte> bytes,
                   FunctionRef<std::span<std::byte>(int64_t)> room);

}  // namespace patchfeed::dicom
