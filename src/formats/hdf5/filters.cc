#include "formats/hdf5/filters.h"

#include <array>

#include "base/error.h"
#include "formats/chunked_volume.h"

namespace patchfeed::hdf5 {
namespace {

// The HDF Group's registered numbers.
constexpr H5Z_filter_t kBzip2 = 307;
constexpr H5Z_filter_t kLzf = 32000;
constexpr H5Z_filter_t kBlosc = 32001;
constexpr H5Z_filter_t kZstd = 32015;

std::optional<CodecKind> kind_of_filter(H5Z_filter_t filter) {
  constexpr std::array<std::pair<H5Z_filter_t, CodecKind>, 7> kKinds{{{H5Z_FILTER_DEFLATE, CodecKind::kZlib},
                                                                      {H5Z_FILTER_SHUFFLE, CodecKind::kShuffle},
                                                                      {H5Z_FILTER_FLETCHER32, CodecKind::kFletcher32},
                                                                      {kBzip2, CodecKind::kBzip2},
                                                                      {kLzf, CodecKind::kLzf},
                                                                      {kBlosc, CodecKind::kBlosc},
                                                                      {kZstd, CodecKind::kZstd}}};
  for (const auto& [known, kind] : kKinds) {
    if (known == filter) return kind;
  }
  return std::nullopt;
}

// The library does not tell a filter the chunk's size, so this tries ever larger buffers. 0 means failure.
template <CodecKind kKind>
size_t run_filter(unsigned flags, size_t /*value_count*/, const unsigned* /*values*/, size_t size, size_t* capacity,
                  void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  for (size_t room = kMiB; room <= ChunkedVolume::kMaxChunkBytes; room *= 4) {
    if (room < size) continue;
    void* out = H5allocate_memory(room, false);
    if (out == nullptr) return 0;
    try {
      const size_t made =
          decompress(kKind, {static_cast<const std::byte*>(*buffer), size}, {static_cast<std::byte*>(out), room});
      H5free_memory(std::exchange(*buffer, out));
      *capacity = room;
      return made;
    } catch (const std::exception&) {
      H5free_memory(out);
    }
  }
  return 0;
}

template <CodecKind kKind>
void register_filter(H5Z_filter_t filter, const char* name) {
  const H5Z_class2_t definition{H5Z_CLASS_T_VERS, filter, 0, 1, name, nullptr, nullptr, run_filter<kKind>};
  H5Zregister(&definition);
}

}  // namespace

Filters filters_of(Session& session, const Id& creation, int64_t element_size, const std::string& name) {
  Filters filters{std::vector<Codec>(), ""};
  const int count = session.check(H5Pget_nfilters(creation.get()));
  for (int i = 0; i < count; ++i) {
    std::array<char, 64> label{};
    auto first_value = static_cast<unsigned>(element_size);
    size_t value_count = 1;
    unsigned flags = 0;
    const H5Z_filter_t filter = session.check(
        H5Pget_filter2(creation.get(), i, &flags, &value_count, &first_value, label.size() - 1, label.data(), nullptr));
    std::string text(label.data());
    text = text.substr(0, text.find(';'));
    if (const auto kind = kind_of_filter(filter)) {
      const Codec codec{*kind, static_cast<int32_t>(std::clamp(first_value, 1U, 1U << 30U))};
      text = codecs_text({&codec, 1});
      if (filters.codecs) filters.codecs->push_back(codec);
    } else if (H5Zfilter_avail(filter) > 0) {
      filters.codecs.reset();
    } else {
      fail(ErrorCode::kData,
           "{}: needs HDF5 filter {} ({}), which is not installed; set HDF5_PLUGIN_PATH to the folder of its plugin, "
           "or convert the file with h5repack -f GZIP=1",
           name, filter, text.empty() ? "unnamed" : text);
    }
    filters.text += (i == 0 ? "" : "+") + text;
  }
  return filters;
}

void register_filters() {
  register_filter<CodecKind::kBzip2>(kBzip2, "bzip2");
  register_filter<CodecKind::kLzf>(kLzf, "lzf");
  register_filter<CodecKind::kBlosc>(kBlosc, "blosc");
  register_filter<CodecKind::kZstd>(kZstd, "zstd");
}

}  // namespace patchfeed::hdf5
