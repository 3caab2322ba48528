#pragma once

#include <string>

#include "formats/dicom/messages.h"

// These call GDCM, which may throw anything, or abort.
namespace patchfeed::dicom {

Outcome answer_header(const Request& request, std::string& bytes, std::string& out);
Outcome answer_frame(const Request& request, std::string& bytes, std::string& out);

}  // namespace patchfeed::dicom
