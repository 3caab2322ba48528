#pragma once

#include <string>

namespace patchfeed::remote {

// The certificate authorities that HTTPS is verified against.
struct Authorities {
  std::string file;
  std::string folder;  // of certificates under their hashes; may be empty
};

// What the environment names, else OpenSSL's own, else the system's.
Authorities find_authorities();

}  // namespace patchfeed::remote
