#include "store/remote/authorities.h"

#include <openssl/x509.h>
#include <unistd.h>

#include "base/system.h"

namespace patchfeed::remote {

Authorities find_authorities() {
  for (const char* name : {"AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const std::string bundle = environment(name); !bundle.empty()) return {bundle, ""};
  }
  Authorities found{environment("SSL_CERT_FILE"), environment("SSL_CERT_DIR")};
  if (found.folder.empty()) found.folder = X509_get_default_cert_dir();
  // A wheel's OpenSSL was built for no distribution. The others are Debian's, Red Hat's old and new, and SUSE's.
  for (const char* file :
       {X509_get_default_cert_file(), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem"}) {
    if (found.file.empty() && access(file, R_OK) == 0) found.file = file;
  }
  return found;
}

}  // namespace patchfeed::remote
