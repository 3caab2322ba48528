#pragma once

#include <memory>
#include <string>

#include "store/roots.h"
#include "store/store.h"

namespace patchfeed {

// The file system under `roots`, which must outlive the store.
std::unique_ptr<Store> make_file_store(const Roots& roots);

// A handle on a file that is open already. `name` is for messages.
std::unique_ptr<Store::Handle> make_file_handle(Descriptor descriptor, const std::string& name);

}  // namespace patchfeed
