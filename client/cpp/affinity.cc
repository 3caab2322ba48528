#include "client/affinity.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "base/system.h"

namespace patchfeed {
namespace {

bool binding_is_asked_for() {
  const std::string policy = environment("OMP_PROC_BIND");
  if (!policy.empty()) return strcasecmp(policy.c_str(), "false") != 0;
  return !(environment("OMP_PLACES") + environment("GOMP_CPU_AFFINITY") + environment("KMP_AFFINITY")).empty();
}

// Python's packages each bring their own, under a name of their own, and out of reach of a plain dlsym.
std::vector<std::string> openmp_runtimes() {
  std::vector<std::string> paths;
  const auto collect = [](dl_phdr_info* library, size_t, void* found) {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  return paths;
}

// A runtime's places are cut from the CPUs that the process had when the runtime started.
void add_places(const std::string& runtime, cpu_set_t& cpus) {
  const std::unique_ptr<void, int (*)(void*)> library(dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!library) return;
  const auto places = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
  const auto cpus_of = reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
  if (places == nullptr || size_of == nullptr || cpus_of == nullptr) return;
  for (int place = 0; place < places(); ++place) {
    std::vector<int> numbers(size_of(place));
    cpus_of(place, numbers.data());
    for (const int number : numbers) CPU_SET(number, &cpus);
  }
}

pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  pid_t parent = 0;
  for (std::string word; parent == 0 && status >> word;) {
    if (word == "PPid:") status >> parent;
  }
  return parent;
}

// A launcher that uses OpenMP itself, as torchrun does, passes its one CPU on, so that our runtime knows of no others.
// Then our parent is bound as we are, and the first ancestor that is not has the job's CPUs.
void undo_inherited_binding(cpu_set_t& cpus) {
  const cpu_set_t bound = cpus;
  cpu_set_t theirs;
  for (pid_t process = getppid(); process > 0 && sched_getaffinity(process, sizeof theirs, &theirs) == 0;
       process = parent_of(process)) {
    if (CPU_EQUAL(&theirs, &bound)) continue;
    if (process != getppid()) cpus = theirs;
    return;
  }
}

}  // namespace

WithoutOpenMpBinding::WithoutOpenMpBinding() {
  if (!binding_is_asked_for() || sched_getaffinity(0, sizeof bound_, &bound_) != 0) return;
  cpu_set_t cpus = bound_;
  for (const std::string& runtime : openmp_runtimes()) add_places(runtime, cpus);
  if (CPU_COUNT(&cpus) == 1) undo_inherited_binding(cpus);
  widened_ = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

WithoutOpenMpBinding::~WithoutOpenMpBinding() {
  if (widened_) sched_setaffinity(0, sizeof bound_, &bound_);
}

}  // namespace patchfeed
