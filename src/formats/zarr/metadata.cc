#include "formats/zarr/metadata.h"

#include <algorithm>

#include "base/error.h"
#include "base/number.h"
#include "formats/zarr/complete.h"

namespace patchfeed::zarr {
namespace {

constexpr size_t kMaxCodecs = 16;
constexpr size_t kMaxShardNesting = 4;

// NumPy's form, such as "<i2".
std::optional<Encoding> encoding_of_typestr(std::string_view text) {
  const bool swapped = text.starts_with('>');
  if (text.find_first_of("<>|=") == 0) text.remove_prefix(1);
  const std::optional<DType> dtype = text.size() == 2 ? dtype_of_kind(text[0], text[1] - '0') : dtype_named(text);
  if (!dtype) return std::nullopt;
  return Encoding{*dtype, swapped && size_of(*dtype) > 1};
}

// An extension is an object with a name, or only the name.
std::string_view extension_name(const Json& extension) {
  return text_of(extension.is_string() ? extension : member(extension, "name"));
}

class Parser {
 public:
  Parser(const std::string& name, Array& array) : name_(name), array_(array), info_(array.info) {}

  void parse_v2(const Json& root) {
    info_.format = "Zarr v2";
    if (member(root, "zarr_format") != 2) fail_malformed("zarr_format");
    parse_grid(member(root, "shape"), member(root, "chunks"));
    parse_dtype(member(root, "dtype"));
    const std::string_view order = text_of(member(root, "order"));
    if (order != "C" && order != "F") fail_malformed("order");
    for (int axis = 0; order == "F" && axis < rank(); ++axis) array_.order[axis] = rank() - 1 - axis;
    parse_separator(member(root, "dimension_separator"), '.');
    const Json& filters = member(root, "filters");
    if (!filters.is_null() && !filters.is_array()) fail_malformed("filters");
    for (const Json& filter : filters) add_codec(text_of(member(filter, "id")), filter, true);
    if (const Json& compressor = member(root, "compressor"); !compressor.is_null()) {
      add_codec(text_of(member(compressor, "id")), compressor, true);
    }
    parse_fill(member(root, "fill_value"));
  }

  void parse_v3(const Json& root) {
    info_.format = "Zarr v3";
    if (member(root, "zarr_format") != 3) fail_malformed("zarr_format");
    if (member(member(root, "attributes"), kCompleteAttribute) == false) {
      fail(ErrorCode::kData,
           "{}: is not complete, since some of the ranks that stitch it have not finished; wait for them, or if they "
           "were stopped, stitch it again with resume",
           name_);
    }
    refuse_unknown_extensions(root);
    const Json& grid = member(root, "chunk_grid");
    if (extension_name(grid) != "regular") fail_unsupported("chunk grid", extension_name(grid));
    parse_grid(member(root, "shape"), member(member(grid, "configuration"), "chunk_shape"));
    parse_dtype(member(root, "data_type"));
    const Json& keys = member(root, "chunk_key_encoding");
    array_.key_prefix = extension_name(keys) == "default";
    if (!array_.key_prefix && extension_name(keys) != "v2")
      fail_unsupported("chunk key encoding", extension_name(keys));
    parse_separator(member(member(keys, "configuration"), "separator"), array_.key_prefix ? '/' : '.');
    parse_codecs(member(root, "codecs"));
    parse_fill(member(root, "fill_value"));
    array_.version = Version::kV3;
    const Json& names = member(root, "dimension_names");
    for (int axis = 0; names.is_array() && axis < rank(); ++axis)
      array_.dimensions.emplace_back(text_of(item(names, axis)));
  }

 private:
  [[nodiscard]] int rank() const { return info_.shape.rank(); }

  [[noreturn]] void fail_malformed(std::string_view key) const {
    fail(ErrorCode::kData, "{}: its Zarr metadata has a missing or invalid '{}'; write the array again", name_, key);
  }
  [[noreturn]] void fail_unsupported(std::string_view what, std::string_view which) const {
    fail(ErrorCode::kData,
         "{}: the Zarr {} '{}' is not supported; convert it in Python with zarr.create_array(OUT, "
         "data=zarr.open(IN)[...])",
         name_, what, which.substr(0, 64));
  }

  // The specification has a reader stop at what it does not know, unless that is marked as safe to ignore.
  void refuse_unknown_extensions(const Json& root) const {
    constexpr std::array<std::string_view, 11> kKnown{
        "zarr_format", "node_type", "shape",      "data_type",       "chunk_grid",          "chunk_key_encoding",
        "fill_value",  "codecs",    "attributes", "dimension_names", "storage_transformers"};
    for (auto entry = root.begin(); entry != root.end(); ++entry) {
      if (std::ranges::find(kKnown, entry.key()) == kKnown.end() && member(*entry, "must_understand") != false) {
        fail_unsupported("extension", entry.key());
      }
    }
    if (const Json& transformers = member(root, "storage_transformers"); !transformers.empty()) {
      fail_unsupported("storage transformer", extension_name(item(transformers, 0)));
    }
  }

  Coords parse_sizes(const Json& sizes, const char* key, int64_t least) const {
    if (!sizes.is_array()) fail_malformed(key);
    Coords coords;
    for (const Json& size : sizes) {
      if (!size.is_number_integer() || size.get<int64_t>() < least || size.get<int64_t>() > kMaxCount)
        fail_malformed(key);
      add_axis(coords, size.get<int64_t>(), name_);
    }
    return coords;
  }

  void parse_grid(const Json& shape, const Json& chunks) {
    info_.shape = parse_sizes(shape, "shape", 0);
    array_.file_chunk = info_.chunk = parse_sizes(chunks, "chunk shape", 1);
    if (info_.chunk.rank() != rank()) fail_malformed("chunk shape");
    for (int axis = 0; axis < rank(); ++axis) array_.order.push_back(axis);
  }

  void parse_dtype(const Json& dtype) {
    const std::optional<Encoding> encoding = encoding_of_typestr(extension_name(dtype));
    if (!encoding) {
      fail(ErrorCode::kData, "{}: dtype '{}' is not supported; save it as bool, an integer, or float16, 32 or 64",
           name_, dtype.is_array() ? "record" : extension_name(dtype).substr(0, 32));
    }
    info_.encoding = *encoding;
  }

  void parse_separator(const Json& separator, char otherwise) {
    if (!separator.is_null() && text_of(separator) != "." && text_of(separator) != "/") fail_malformed("separator");
    array_.key_separator = separator.is_null() ? otherwise : text_of(separator)[0];
  }

  void parse_fill(const Json& fill) {
    const Encoding& encoding = info_.encoding;
    const std::string_view text = text_of(fill);
    std::optional<Element> element;
    if (fill.is_null()) element = Element{};
    if (fill.is_boolean()) element = element_of(fill.get<bool>() ? 1 : 0, encoding);
    if (const auto number = number_of(fill)) element = element_of(*number, encoding);
    if (fill.is_number_integer() && (encoding.dtype == DType::kInt64 || encoding.dtype == DType::kUInt64)) {
      element = element_of_bits(fill.get<uint64_t>(), encoding);
    }
    if (const auto bits = text.starts_with("0x") ? parse_number<uint64_t>(text.substr(2), 16) : std::nullopt) {
      element = element_of_bits(*bits, encoding);
    }
    if (!element) fail_malformed("fill_value");
    array_.fill = *element;
    array_.stated_fill = fill;
  }

  [[nodiscard]] bool is_big_endian(const Json& configuration) const {
    const Json& endian = member(configuration, "endian");
    if (!endian.is_null() && text_of(endian) != "little" && text_of(endian) != "big") fail_malformed("endian");
    return text_of(endian) == "big";
  }

  // Array-to-array codecs, then one that makes bytes, then bytes-to-bytes codecs.
  void parse_codecs(const Json& codecs) {
    if (!codecs.is_array() || codecs.size() > kMaxCodecs) fail_malformed("codecs");
    bool have_bytes = false;
    for (const Json& codec : codecs) {
      const std::string_view id = extension_name(codec);
      const Json& configuration = member(codec, "configuration");
      if (id == "transpose" && !have_bytes && array_.codecs.empty()) {
        parse_transpose(member(configuration, "order"));
      } else if ((id == "bytes" || id == "endian") && !have_bytes) {
        have_bytes = true;
        info_.encoding.swapped = is_big_endian(configuration) && size_of(info_.encoding.dtype) > 1;
        for (Codec& delta : array_.codecs) delta.swapped = info_.encoding.swapped;
      } else if (id == "sharding_indexed" && !have_bytes) {
        if (&codec != &codecs.back() || !array_.codecs.empty()) fail_unsupported("codec around", id);
        return parse_sharding(configuration);
      } else {
        add_v3_codec(id, configuration, have_bytes);
      }
    }
    if (!have_bytes) fail_malformed("codecs");
  }

  void add_v3_codec(std::string_view id, const Json& configuration, bool on_bytes) {
    const bool numcodecs = id.starts_with("numcodecs.");
    if (numcodecs) id.remove_prefix(id.find('.') + 1);
    add_codec(id, configuration, numcodecs);
    if (on_bytes == (id == "delta" || id == "bitround")) fail_malformed("codecs");
    if (id == "delta" && !std::ranges::is_sorted(array_.order)) fail_unsupported("codec after a transpose", id);
  }

  void parse_transpose(const Json& order) {
    Coords permutation;
    if (text_of(order) == "C" || text_of(order) == "F") {  // a draft's form
      for (int axis = 0; axis < rank(); ++axis) permutation.push_back(text_of(order) == "C" ? axis : rank() - 1 - axis);
    } else {
      permutation = parse_sizes(order, "order", 0);
    }
    const Coords before = array_.order;
    if (!std::is_permutation(before.begin(), before.end(), permutation.begin(), permutation.end()))
      fail_malformed("order");
    for (int place = 0; place < rank(); ++place) array_.order[place] = before[static_cast<int>(permutation[place])];
  }

  void parse_sharding(const Json& configuration) {
    const Coords transposed = parse_sizes(member(configuration, "chunk_shape"), "chunk_shape", 1);
    if (transposed.rank() != rank() || array_.shardings.size() == kMaxShardNesting) fail_malformed("chunk_shape");
    Sharding sharding{transposed, array_.order};
    for (int place = 0; place < rank(); ++place) {
      const auto axis = static_cast<int>(array_.order[place]);
      if (info_.chunk[axis] % transposed[place] != 0) fail_malformed("chunk_shape");
      sharding.inner[axis] = transposed[place];
    }
    const Json& location = member(configuration, "index_location");
    sharding.index_first = text_of(location) == "start";
    if (!location.is_null() && !sharding.index_first && text_of(location) != "end") fail_malformed("index_location");
    const Json& index_codecs = member(configuration, "index_codecs");
    if (!index_codecs.is_array() || index_codecs.empty() || index_codecs.size() > kMaxCodecs)
      fail_malformed("index_codecs");
    for (const Json& codec : index_codecs) {
      const std::string_view id = extension_name(codec);
      if (&codec == &index_codecs.front() && (id == "bytes" || id == "endian")) {
        sharding.index_swapped = is_big_endian(member(codec, "configuration"));
      } else if (id == "crc32c") {
        sharding.index_checksums.push_back({CodecKind::kCrc32c});
      } else {
        fail_unsupported("shard index codec", id);
      }
    }
    info_.chunk = sharding.inner;
    array_.shardings.push_back(std::move(sharding));
    parse_codecs(member(configuration, "codecs"));
  }

  void add_codec(std::string_view id, const Json& configuration, bool numcodecs) {
    constexpr std::array<std::pair<std::string_view, CodecKind>, 13> kKinds{{{"zlib", CodecKind::kZlib},
                                                                             {"gzip", CodecKind::kGzip},
                                                                             {"zstd", CodecKind::kZstd},
                                                                             {"blosc", CodecKind::kBlosc},
                                                                             {"lz4", CodecKind::kLz4},
                                                                             {"bz2", CodecKind::kBzip2},
                                                                             {"lzma", CodecKind::kXz},
                                                                             {"shuffle", CodecKind::kShuffle},
                                                                             {"delta", CodecKind::kDelta},
                                                                             {"fletcher32", CodecKind::kFletcher32},
                                                                             {"crc32c", CodecKind::kCrc32c},
                                                                             {"crc32", CodecKind::kCrc32},
                                                                             {"adler32", CodecKind::kAdler32}}};
    if (id == "bitround") return;  // it only zeroes bits, so there is nothing to undo
    const auto* known = std::ranges::find(kKinds, id, &std::pair<std::string_view, CodecKind>::first);
    if (known == kKinds.end()) fail_unsupported("codec", id);
    if (array_.codecs.size() == kMaxCodecs) fail_malformed("codecs");
    Codec codec{known->second};
    if (id == "lzma" && member(configuration, "format") == 3) fail_unsupported("codec", "lzma in raw format");
    if (id == "shuffle") {
      const Json& size = member(configuration, "elementsize");
      codec.element_size =
          size.is_number_integer() ? static_cast<int32_t>(std::clamp<int64_t>(size.get<int64_t>(), 1, 1 << 30)) : 4;
    }
    if (id == "delta") {
      const std::optional<Encoding> type = encoding_of_typestr(text_of(member(configuration, "dtype")));
      const Json& stored = member(configuration, "astype");
      if (!type || kind_of(type->dtype) == 'f' || kind_of(type->dtype) == 'b' ||
          size_of(type->dtype) != size_of(info_.encoding.dtype) ||
          (!stored.is_null() && text_of(stored) != text_of(member(configuration, "dtype")))) {
        fail_unsupported("codec", "delta of floats or into another dtype");
      }
      codec.element_size = static_cast<int32_t>(size_of(type->dtype));
      codec.swapped = type->swapped;
    }
    const std::string_view location = text_of(member(configuration, "location"));
    codec.checksum_first = numcodecs && (location.empty() ? id == "crc32" || id == "adler32" : location == "start");
    array_.codecs.push_back(codec);
  }

  const std::string& name_;
  Array& array_;
  ArrayInfo& info_;
};

}  // namespace

Node node_in(const Tree& tree, const std::string& folder) {
  if (const Document v3 = read_document(tree, folder + "/zarr.json"); v3.file) {
    return text_of(member(v3.json, "node_type")) == "group" ? Node::kGroup : Node::kArray;
  }
  if (tree.document(folder + "/.zarray")) return Node::kArray;
  return tree.document(folder + "/.zgroup") ? Node::kGroup : Node::kNone;
}

Array read_array(const Tree& tree, const std::string& folder, const std::string& name) {
  Array array;
  Document document = read_document(tree, folder + "/zarr.json");
  if (document.file) {
    Parser(name, array).parse_v3(document.json);
  } else {
    document = read_document(tree, folder + "/.zarray");
    Parser(name, array).parse_v2(document.json);
    // Before the key was brought in, the store decided.
    const int rank = array.info.shape.rank();
    if (member(document.json, "dimension_separator").is_null() && rank > 1 && tree.nests_chunks(folder, rank)) {
      array.key_separator = '/';
      array.info.notes.emplace_back("its chunks lie in nested folders, which its metadata does not say");
    }
  }
  array.document = document.file;
  return array;
}

bool holds_numbers(const Tree& tree, const std::string& folder, Version version) {
  const bool is_v3 = version == Version::kV3;
  const Document document = read_document(tree, folder + (is_v3 ? "/zarr.json" : "/.zarray"));
  return encoding_of_typestr(extension_name(member(document.json, is_v3 ? "data_type" : "dtype"))).has_value();
}

}  // namespace patchfeed::zarr
