#include <CLI/CLI.hpp>

#include "core/program.h"
#include "core/system.h"
#include "server/daemon.h"

int main(int argc, char** argv) {
  return patchfeed::run_program("patchfeedd", [&] {
    patchfeed::DaemonFlags flags;
    CLI::App app("Streams training patches from the volumes under its roots, within one memory budget.", "patchfeedd");
    app.footer("Example: patchfeedd --root /data --listen unix:/run/patchfeed/feed.sock --memory 512MiB");
    app.set_version_flag("--version", std::string("patchfeedd ") + patchfeed::release_version());
    app.add_option("--root", flags.roots, "A folder that may be read, as DIR or NAME=DIR; may repeat")->required();
    app.add_option("--listen", flags.listen, "unix:PATH or HOST:PORT; by default a socket for this user alone");
    app.add_flag("--insecure", flags.insecure, "Allow plain, unauthenticated TCP beyond loopback");
    app.add_option("--memory", flags.memory, "Bound on the resident set, mapped pages included")->capture_default_str();
    app.add_option("--cache-dir", flags.cache_dir, "Folder of the disk cache; by default ~/.cache/patchfeed");
    app.add_option("--cache-size", flags.cache_size, "Quota of the disk cache")->capture_default_str();
    app.add_option("--threads", flags.threads, "Workers; by default the CPUs that affinity and the cgroup allow")
        ->check(CLI::Range(1, 1024));
    app.add_option("--io", flags.io, "How to read uncompressed data; auto maps it if it fits the budget")
        ->check(CLI::IsMember({"auto", "mmap", "pread"}))
        ->capture_default_str();
    app.add_option("--page-cache", flags.page_cache, "drop gives pages back to the kernel after each read")
        ->check(CLI::IsMember({"keep", "drop"}))
        ->capture_default_str();
    app.add_flag("--private", flags.is_private)->group("");
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    return patchfeed::run_daemon(flags);
  });
}
