#pragma once

#include <span>
#include <string>

// All use of c-blosc2. It is given bytes in memory, and never a file, since reads must go through the store.
namespace patchfeed::b2nd {

// Throws kData naming the file, if the build leaves c-blosc2 out.
void require_library(const std::string& name);

// Decodes a whole Blosc2 chunk, whose blocks have at most `block_bytes`. Fills `out` exactly, or throws ChunkFault.
// Thread-safe.
void decompress_chunk(std::span<const std::byte> chunk, int64_t block_bytes, std::span<std::byte> out);

// The memory that the library takes meanwhile.
int64_t library_bytes(int64_t block_bytes);

}  // namespace patchfeed::b2nd
