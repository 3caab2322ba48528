#pragma once

#include <string>
#include <vector>

namespace patchfeed {

struct DaemonFlags {
  std::vector<std::string> listen;
  std::vector<std::string> roots;
  std::string memory = "1GiB";
  std::string cache_dir;
  std::string cache_size = "20GiB";
  std::string io = "auto";
  std::string page_cache = "keep";
  double remote_timeout = 60;
  bool instance_metadata = false;
  std::vector<std::string> forbidden_is_absent;
  int threads = 0;
  int max_streams = 1024;
  std::string socket_group;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  bool insecure = false;
  std::string metrics;
  std::string log_format = "text";
  std::string log_level = "info";
  bool probe = false;
  bool is_private = false;
};

}  // namespace patchfeed
