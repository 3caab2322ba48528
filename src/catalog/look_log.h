#pragma once

#include <span>

#include "cache/look_recorder.h"
#include "catalog/table.h"

// Looks as a catalog keeps them, to tell later whether its files have changed.
namespace patchfeed {

void append_look(std::string& log, const Look& look);

// Whether all the looks in `log` get the same answers now. `progress` gets the bytes done, and may throw.
bool looks_hold(Storage& storage, const Table& table, const ByteRange& log, int threads,
                FunctionRef<void(int64_t)> progress);

// Throws kData, naming the file, if one of `now` has another content than it has in `log`.
void require_same_files(const Table& table, const ByteRange& log, std::vector<Look> now);

[[noreturn]] void fail_changed_since_opening(const std::string& name);

}  // namespace patchfeed
