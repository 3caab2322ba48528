#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "cache/file.h"
#include "formats/dicom/data_set.h"
#include "formats/header_memory.h"

namespace patchfeed::dicom {

// A file and its attributes, which it borrows.
struct Header {
  std::shared_ptr<const File> file;
  DataSet data;
};

// `head` is the start of a file.
bool looks_like_dicom(std::string_view head);

// Has GDCM parse the headers of some files, with memory that it holds until it dies. One thread only.
class HeaderReader {
 public:
  static constexpr int64_t kMaxHeaderBytes = int64_t{256} << 20;

  HeaderReader(Budget& budget, const std::string& name) : memory_(budget, name) {}

  // The attributes as records, valid until the next call; none if the file is not DICOM. Throws kData if it is damaged.
  std::string_view read(const std::shared_ptr<const File>& file, Question question);

 private:
  HeaderMemory memory_;
  std::string records_;
  int64_t usual_bytes_ = int64_t{16} << 10;  // the headers of a series are alike
};

// Throws kData.
[[noreturn]] void fail_damaged(const File& file, std::string_view cause);

}  // namespace patchfeed::dicom
