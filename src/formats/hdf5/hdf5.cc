#include "base/error.h"
#include "base/url.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/hdf5/conventions.h"
#include "formats/hdf5/dataset_volume.h"
#include "formats/hdf5/filters.h"
#include "formats/hdf5/listing.h"
#include "formats/hdf5/metadata.h"
#include "formats/hdf5/other_files.h"
#include "formats/recoded_volume.h"

namespace patchfeed {
namespace hdf5 {
namespace {

// The superblock is at 0, or after a user block of 512 bytes times a power of two, as in MATLAB's files.
bool matches(const Probe& probe) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  if (probe.head.starts_with(kSignature)) return true;
  for (int64_t offset = 512; probe.packing == Packing::kNone && offset < probe.file->size(); offset *= 2) {
    if (probe.file->read_text(offset, kSignature.size()) == kSignature) return true;
  }
  return false;
}

Id open_root(Session& session, const Probe& probe) {
  probe.require_unpacked("HDF5");
  return session.open_file(probe.name.file);
}

Id open_dataset(Session& session, const Id& file, const ArrayName& name) {
  Id dataset = session.open_object(file.get(), name.inner);
  if (dataset && H5Iget_type(dataset.get()) == H5I_DATASET) return dataset;
  const std::string reason = dataset ? "not a dataset" : Session::last_error();
  session.rethrow_fault();
  H5L_info_t link{};
  if (H5Lget_info(file.get(), name.inner.c_str(), &link, H5P_DEFAULT) >= 0 && link.type != H5L_TYPE_HARD) {
    fail(ErrorCode::kData, "{}: a link that leads to no array ({}); restore its target", name.text(), reason);
  }
  const std::vector<std::string> arrays = list_datasets(session, file, name.file).arrays;
  fail(ErrorCode::kData, "{}: has no array {} ({}); {}", name.file, name.inner, reason,
       arrays.empty() ? "check that it is the right file" : "name one of " + list_text(arrays));
}

Coords shape_of(Session& session, const Id& dataset, const std::string& name) {
  const Id space = session.own(H5Dget_space(dataset.get()));
  if (H5Sget_simple_extent_type(space.get()) == H5S_NULL) return {0};
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int rank = session.check(H5Sget_simple_extent_dims(space.get(), sizes.data(), nullptr));
  Coords shape;
  for (int axis = 0; axis < rank; ++axis) add_axis(shape, static_cast<int64_t>(sizes.at(axis)), name);
  return shape;
}

// Zero where the file leaves unwritten elements undefined, as h5py shows them.
Element fill_of(Session& session, const Id& dataset, const Id& creation) {
  Element fill{};
  H5D_fill_time_t time{};
  H5D_fill_value_t defined{};
  session.check(H5Pget_fill_time(creation.get(), &time));
  session.check(H5Pfill_value_defined(creation.get(), &defined));
  if (time != H5D_FILL_TIME_NEVER && defined == H5D_FILL_VALUE_USER_DEFINED) {
    session.check(H5Pget_fill_value(creation.get(), memory_type_of(session, dataset.get()).get(), fill.data()));
  }
  return fill;
}

// For layouts with no chunks of their own: near a cube, since that suits patches of any direction.
Coords tile_for(Coords shape) {
  constexpr int64_t kTileElements = int64_t{1} << 18;
  for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = std::clamp<int64_t>(shape[axis], 1, kTileElements);
  while (checked_product(shape) < 0 || shape.product() > kTileElements) {
    const auto longest = static_cast<int>(std::ranges::max_element(shape) - shape.begin());
    shape[longest] = ceil_div(shape[longest], 2);
  }
  return shape;
}

// Through a link, this is not the file that was named.
std::shared_ptr<const File> file_holding(Session& session, const Id& dataset) {
  const std::string name = text_from([&](char* text, size_t size) { return H5Fget_name(dataset.get(), text, size); });
  const std::string path = from_its_scheme(name.c_str());
  if (std::shared_ptr<const File> file = session.file_at(path)) return file;
  return session.storage().files.open(path);
}

void describe_chunks(Session& session, const Id& dataset, const Id& creation, bool converted, Dataset& result) {
  std::array<hsize_t, kMaxRank> sizes{};
  const int rank = session.check(H5Pget_chunk(creation.get(), sizes.size(), sizes.data()));
  result.info.chunk = {};
  for (int axis = 0; axis < std::min(rank, kMaxRank); ++axis)
    result.info.chunk.push_back(static_cast<int64_t>(sizes.at(axis)));
  Filters filters = filters_of(session, creation, size_of(result.info.encoding.dtype), result.name.text());
  result.info.codec = filters.text;
  if (!converted) result.codecs = std::move(filters.codecs);
  unsigned options = 0;
  session.check(H5Pget_chunk_opts(creation.get(), &options));
  result.raw_edge_chunks = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;
  result.chunk_file = file_holding(session, dataset);
}

// Fills in `result`, and returns the parts of a dataset that is a run of raw elements.
std::vector<DenseData> describe(const Probe& probe, const HeaderMemory& memory, Dataset& result) {
  const std::string name = probe.name.text();
  const KnownFiles known{{absolute_path(probe.name.file), probe.file}};
  Session session(probe.storage, name, &known);
  session.limit_to(memory);
  const Id file = open_root(session, probe);
  const Id dataset = open_dataset(session, file, probe.name);
  const std::optional<ElementType> type = element_type_of(session.own(H5Dget_type(dataset.get())).get());
  if (!type) {
    fail(ErrorCode::kData, "{}: holds strings, records or numbers over 64 bits; save it as an array of plain numbers",
         name);
  }
  const Id creation = session.own(H5Dget_create_plist(dataset.get()));
  const H5D_layout_t layout = session.check(H5Pget_layout(creation.get()));
  // Before the shape, which may depend on the sources.
  if (layout == H5D_VIRTUAL) result.source_chunk_bytes = check_virtual_sources(session, dataset, creation, name);
  if (result.source_chunk_bytes > ChunkedVolume::kMaxChunkBytes) {
    fail(ErrorCode::kData, "{}: its sources' chunks exceed the limit of {}; write them again in smaller chunks", name,
         bytes_text(ChunkedVolume::kMaxChunkBytes));
  }
  ArrayInfo& info = result.info;
  info = {.format = "HDF5", .shape = shape_of(session, dataset, name), .encoding = type->encoding};
  const int64_t bytes = info.checked_bytes(name);
  result.stored_shape = info.shape;
  session.in_passing([&] {
    result.other_missing = read_conventions({session, file.get(), dataset.get(), probe.name}, info);
  });
  // Attributes are optional, so a failed read of one would pass for its absence.
  session.check_sources_were_read({});
  result.files = session.files();
  result.open_bytes = session.library_bytes();

  if (H5Pget_external_count(creation.get()) > 0) {
    // Joined parts can have no gaps.
    if (info.shape != result.stored_shape)
      info = {.format = "HDF5", .shape = result.stored_shape, .encoding = type->encoding};
    if (!type->converted) return external_parts(session, dataset, bytes);
    fail(ErrorCode::kData, "{}: external storage of an unusual number type is not supported; convert it with h5repack",
         name);
  }
  // Unwritten data behind a user block reports an offset all the same, so ask for its size first.
  if (layout == H5D_CONTIGUOUS && !type->converted && H5Dget_storage_size(dataset.get()) > 0) {
    const auto offset = static_cast<int64_t>(std::min<haddr_t>(H5Dget_offset(dataset.get()), INT64_MAX));
    return {{.file = file_holding(session, dataset), .offset = offset, .bytes = bytes}};
  }
  result.fill = fill_of(session, dataset, creation);
  Coords span = info.shape;
  // The sources of a numbered series have no bounds to go by. They usually follow one another along the first axis.
  const int64_t sources = std::ssize(result.files) - 1;
  if (sources > 2 && span.rank() > 1) span[0] = span[0] / sources * 2;
  info.chunk = tile_for(span);
  if (layout == H5D_VIRTUAL && sources > 2) {
    result.open_bytes +=
        std::min(sources, fit_tile_to_sources(session, creation, info.chunk)) * DatasetPool::kBytesForAFile;
  }
  if (layout == H5D_CHUNKED) describe_chunks(session, dataset, creation, type->converted, result);
  return {};
}

std::unique_ptr<Volume> open(const Probe& probe) {
  std::shared_ptr<DatasetPool> pool = DatasetPool::of(probe.storage);
  Dataset dataset;
  std::vector<DenseData> parts;
  {
    // It ends before the volume reserves what stays.
    HeaderMemory memory(probe.storage.budget, probe.name.text());
    with_header_memory(
        memory, [&] { fetch_between_sessions([&] { parts = describe(probe, memory, dataset = {probe.name}); }); });
  }

  const std::vector<long double> missing = dataset.other_missing;
  if (parts.empty()) {
    return with_missing_values(make_dataset_volume(probe.storage, std::move(pool), std::move(dataset)), missing);
  }
  const Coords strides = c_strides(dataset.stored_shape, size_of(dataset.info.encoding.dtype));
  return with_missing_values(make_dense_volume(probe.storage, probe.name.text(), dataset.info,
                                               {std::move(parts), strides, probe.file, pool->library_share()}),
                             missing);
}

std::optional<std::string> main_array(const Probe& probe) {
  std::optional<std::string> inner;
  with_header_memory(probe.memory, [&] {
    fetch_between_sessions([&] {
      Session session(probe.storage, probe.name.file);
      session.limit_to(probe.memory);
      inner = only_image(session, open_root(session, probe).get());
    });
  });
  return inner;
}

std::vector<std::string> list(const Probe& probe) {
  Listing listing;
  with_header_memory(probe.memory, [&] {
    Session session(probe.storage, probe.name.file);
    session.limit_to(probe.memory);
    listing = list_datasets(session, open_root(session, probe), probe.name.file);
  });
  if (probe.broken_links != nullptr) *probe.broken_links = std::move(listing.broken_links);
  return std::move(listing.arrays);
}

}  // namespace
}  // namespace hdf5

const Format kHdf5Format{"HDF5", hdf5::matches, hdf5::open, hdf5::list, hdf5::main_array};

}  // namespace patchfeed
