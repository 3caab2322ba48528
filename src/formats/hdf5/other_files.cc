#include "formats/hdf5/other_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "formats/hdf5/filters.h"

namespace patchfeed::hdf5 {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxVirtualDepth = 4;
// Its names, its place and its file.
constexpr int64_t kBytesForASource = 2 * kKiB;

fs::path file_of(const Id& dataset) {
  const std::string name = text_from([&](char* text, size_t size) { return H5Fget_name(dataset.get(), text, size); });
  return from_its_scheme(name.c_str());
}

// In the names of a source, %b stands for the number of a block and %% for a percent sign.
std::string with_block(std::string_view pattern, int64_t block) {
  std::string text;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const bool escape = pattern[at] == '%' && at + 1 < pattern.size();
    if (escape) ++at;
    text += escape && pattern[at] == 'b' ? std::to_string(block) : std::string(1, pattern[at]);
  }
  return text;
}

// As the library searches: an absolute name as it is, and failing that, beside the file that refers to it.
std::optional<fs::path> find_source_file(Session& session, const fs::path& parent, const fs::path& name) {
  if (name == ".") return parent;
  FileTable& files = session.storage().files;
  const fs::path beside = parent.parent_path() / (name.is_absolute() ? name.filename() : name);
  try {
    if (name.is_absolute() && files.open_if_present(name)) return name;
  } catch (const Error&) {
    if (!files.open_if_present(beside)) throw;
  }
  return files.open_if_present(beside) ? std::optional(beside) : std::nullopt;
}

int64_t check_source(Session& session, const Id& source, const std::string& name, int depth) {
  const Id creation = session.own(H5Dget_create_plist(source.get()));
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  if (layout == H5D_VIRTUAL) return check_virtual_sources(session, source, creation, name, depth + 1);
  if (H5Pget_external_count(creation.get()) != 0) {
    fail(ErrorCode::kData,
         "{}: a virtual dataset over external storage is not supported; name its source in {} instead", name,
         file_of(source).string());
  }
  if (layout != H5D_CHUNKED) return 0;
  auto bytes = static_cast<int64_t>(H5Tget_size(session.own(H5Dget_type(source.get())).get()));
  filters_of(session, creation, bytes, name);
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  const int rank = session.check(H5Pget_chunk(creation.get(), chunk.size(), chunk.data()));
  for (int axis = 0; axis < rank && bytes >= 0; ++axis)
    bytes = checked_product({static_cast<int64_t>(chunk.at(axis))}, bytes);
  return bytes < 0 ? kMaxCount : bytes;
}

// Empty if it is missing.
std::optional<int64_t> check_source_at(Session& session, const fs::path& path, const std::string& inner,
                                       const std::string& name, int depth) {
  std::optional<int64_t> chunk_bytes;
  session.in_passing([&] {
    const Id source = session.open_object(session.open_file(path).get(), inner);
    if (source && H5Iget_type(source.get()) == H5I_DATASET) chunk_bytes = check_source(session, source, name, depth);
  });
  return chunk_bytes;
}

// The box around each mapping that has an end.
std::vector<Box> mapped_boxes(Session& session, const Id& creation, int rank) {
  size_t count = 0;
  session.check(H5Pget_virtual_count(creation.get(), &count));
  std::vector<Box> boxes;
  for (size_t i = 0; i < count; ++i) {
    const Id space = session.own(H5Pget_virtual_vspace(creation.get(), i));
    std::array<hsize_t, H5S_MAX_RANK> first{};
    std::array<hsize_t, H5S_MAX_RANK> last{};
    if (H5Sget_select_bounds(space.get(), first.data(), last.data()) < 0) continue;
    if (std::ranges::max(first) > kMaxCount || std::ranges::max(last) > kMaxCount) continue;
    Box& box = boxes.emplace_back();
    for (int axis = 0; axis < rank; ++axis) {
      box.start.push_back(static_cast<int64_t>(first.at(axis)));
      box.size.push_back(static_cast<int64_t>(last.at(axis)) + 1 - box.start[axis]);
    }
  }
  return boxes;
}

// The most boxes that a tile touches, among the tiles at the starts of some of them.
int64_t most_in_a_tile(const std::vector<Box>& boxes, const Coords& tile) {
  constexpr size_t kProbes = 16;
  int64_t most = 0;
  for (size_t i = 0; i < boxes.size(); i += boxes.size() / kProbes + 1) {
    Box probe{boxes[i].start, tile};
    for (int axis = 0; axis < tile.rank(); ++axis) probe.start[axis] -= probe.start[axis] % tile[axis];
    most = std::max(most, std::ranges::count_if(boxes, [&](const Box& box) { return !intersect(box, probe).empty(); }));
  }
  return most;
}

}  // namespace

std::vector<DenseData> external_parts(Session& session, const Id& dataset, int64_t bytes) {
  const Id creation = session.own(H5Dget_create_plist(dataset.get()));
  const int count = session.check(H5Pget_external_count(creation.get()));
  std::vector<DenseData> parts;
  for (int i = 0; i < count && (bytes > 0 || i == 0); ++i) {
    std::array<char, 4096> name{};
    off_t offset = 0;
    hsize_t size = 0;
    session.check(H5Pget_external(creation.get(), i, name.size() - 1, name.data(), &offset, &size));
    session.add_memory(kBytesForASource);
    const auto file = session.storage().files.open(file_of(dataset).parent_path() / name.data());
    parts.push_back(
        {.file = file, .stream_start = offset, .bytes = static_cast<int64_t>(std::min<hsize_t>(size, bytes))});
    bytes -= parts.back().bytes;
  }
  return parts;
}

int64_t check_virtual_sources(Session& session, const Id& dataset, const Id& creation, const std::string& name,
                              int depth) {
  if (depth > kMaxVirtualDepth) {
    fail(ErrorCode::kData, "{}: virtual datasets nest more than {} deep, or in a loop; name a source instead", name,
         kMaxVirtualDepth);
  }
  size_t count = 0;
  session.check(H5Pget_virtual_count(creation.get(), &count));
  session.count_mappings(static_cast<int64_t>(count));
  session.add_memory(static_cast<int64_t>(count) * kBytesForASource);
  std::set<std::pair<std::string, std::string>> patterns;
  for (size_t i = 0; i < count; ++i) {
    patterns.emplace(
        text_from([&](char* text, size_t size) { return H5Pget_virtual_filename(creation.get(), i, text, size); }),
        text_from([&](char* text, size_t size) { return H5Pget_virtual_dsetname(creation.get(), i, text, size); }));
  }
  int64_t largest_chunk = 0;
  for (const auto& [file_pattern, inner_pattern] : patterns) {
    // A numbered series ends at its first gap.
    const bool series = with_block(file_pattern + inner_pattern, 0) != with_block(file_pattern + inner_pattern, 1);
    for (int64_t block = 0; block == 0 || series; ++block) {
      const std::string file_name = with_block(file_pattern, block);
      const std::string inner = with_block(inner_pattern, block);
      const std::optional<fs::path> path = find_source_file(session, file_of(dataset), file_name);
      if (block > 0) session.add_memory(kBytesForASource);
      const std::optional<int64_t> chunk_bytes =
          path ? check_source_at(session, *path, inner, name, depth) : std::nullopt;
      if (!chunk_bytes) {
        session.rethrow_fault();
        if (block > 0) break;
        fail(ErrorCode::kData, "{}: its source {}:{} is missing; put that file beside {}", name, file_name, inner,
             file_of(dataset).string());
      }
      largest_chunk = std::max(largest_chunk, *chunk_bytes);
    }
  }
  return largest_chunk;
}

int64_t fit_tile_to_sources(Session& session, const Id& creation, Coords& tile) {
  constexpr int64_t kFewSources = 4;
  const std::vector<Box> boxes = mapped_boxes(session, creation, tile.rank());
  int64_t touched = most_in_a_tile(boxes, tile);
  while (touched > kFewSources) {
    const Coords before = tile;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      Coords halved = before;
      halved[axis] = ceil_div(halved[axis], 2);
      const int64_t then = most_in_a_tile(boxes, halved);
      if (then >= touched) continue;
      touched = then;
      tile = halved;
    }
    if (tile == before) break;
  }
  return std::max(touched, kFewSources);
}

}  // namespace patchfeed::hdf5
