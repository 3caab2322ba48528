#include <filesystem>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/attributes.h"
#include "formats/formats.h"
#include "formats/hdf5/library.h"
#include "formats/writing/array_writer.h"
#include "formats/writing/raw_file.h"
#include "formats/writing/staging.h"

namespace patchfeed {
namespace {

using hdf5::Id;

std::vector<hsize_t> sizes(const Coords& coords) { return {coords.begin(), coords.end()}; }

std::string inner_of(const WriterSpec& spec) {
  const std::string given = ArrayName::parse(spec.name).inner;
  return given.empty() ? "/data" : given;
}

class Hdf5Writer final : public ArrayWriter {
 public:
  explicit Hdf5Writer(const WriterSpec& spec) : spec_(spec), output_(spec.file()) {
    const hdf5::Session session(storage_, spec_.name);
    const Id access = own(H5Pcreate(H5P_FILE_ACCESS));
    check(H5Pset_file_locking(access.get(), false, true));
    // The usual driver resolves the path, which a file without a name does not survive.
    check(H5Pset_fapl_stdio(access.get()));
    Id file = own(H5Fcreate(output_.temporary_path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()));
    Id type = element_type();
    const Id links = own(H5Pcreate(H5P_LINK_CREATE));
    check(H5Pset_create_intermediate_group(links.get(), 1));
    const Id layout = own(H5Pcreate(H5P_DATASET_CREATE));
    check(H5Pset_chunk(layout.get(), spec.chunk.rank(), sizes(spec.chunk).data()));
    if (spec.codec != "none") {
      check(H5Pset_shuffle(layout.get()));
      check(H5Pset_deflate(layout.get(), spec.level));
    }
    // On a full disk, a cached chunk would fail the dataset's close, after which HDF5 1.14 crashes.
    const Id uncached = own(H5Pcreate(H5P_DATASET_ACCESS));
    check(H5Pset_chunk_cache(uncached.get(), 0, 0, H5D_CHUNK_CACHE_W0_DEFAULT));
    Id dataset = own(H5Dcreate2(file.get(), inner_of(spec).c_str(), type.get(), space(spec.shape).get(), links.get(),
                                layout.get(), uncached.get()));
    describe_place(dataset);
    describe_axes(dataset);
    if (spec.nodata) describe(dataset, "_FillValue", type.get(), {1}, H5T_NATIVE_LDOUBLE, &*spec.nodata);
    flush(file);
    // Last, since members that a failure left would be closed outside the session.
    file_ = std::move(file);
    type_ = std::move(type);
    dataset_ = std::move(dataset);
  }

  ~Hdf5Writer() override { close(); }

  void write(const View& elements) override {
    const hdf5::Session session(storage_, spec_.name);
    const Id target = space(spec_.shape);
    check(H5Sselect_hyperslab(target.get(), H5S_SELECT_SET, sizes(elements.box.start).data(), nullptr,
                              sizes(elements.box.size).data(), nullptr));
    check(H5Dwrite(dataset_.get(), type_.get(), space(elements.box.size).get(), target.get(), H5P_DEFAULT,
                   elements.data));
    flush(file_);
  }

  void finish() override {
    {
      const hdf5::Session session(storage_, spec_.name);
      flush(file_);
    }
    close();
    output_.publish();
  }

 private:
  // A forked child that exits would write whatever stdio still holds, a second time and in the wrong place.
  void flush(const Id& file) const { check(H5Fflush(file.get(), H5F_SCOPE_GLOBAL)); }

  void close() {
    const hdf5::Session session(storage_, spec_.name);
    for (Id* id : {&dataset_, &type_, &file_}) *id = Id();
  }

  void check(hid_t result) const {
    if (result >= 0) return;
    fail(ErrorCode::kResources, "{}: cannot write: {}; choose a writable folder with room", spec_.name,
         hdf5::Session::last_error());
  }
  [[nodiscard]] Id own(hid_t id) const {
    check(id);
    return Id(id);
  }
  [[nodiscard]] Id space(const Coords& shape) const {
    return own(H5Screate_simple(shape.rank(), sizes(shape).data(), nullptr));
  }

  // bool and float16 as h5py has them.
  [[nodiscard]] Id element_type() const {
    const char kind = kind_of(spec_.dtype);
    const auto size = static_cast<size_t>(size_of(spec_.dtype));
    if (kind == 'b') {
      Id type = own(H5Tenum_create(H5T_STD_I8LE));
      for (const int8_t value : {0, 1}) check(H5Tenum_insert(type.get(), value == 0 ? "FALSE" : "TRUE", &value));
      return type;
    }
    Id type = own(H5Tcopy(kind == 'f'   ? (size == 8 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE)
                          : kind == 'i' ? H5T_STD_I64LE
                                        : H5T_STD_U64LE));
    if (spec_.dtype == DType::kFloat16) {
      check(H5Tset_fields(type.get(), 15, 10, 5, 0, 10));
      check(H5Tset_ebias(type.get(), 15));
    }
    check(H5Tset_size(type.get(), size));
    return type;
  }

  // A `shape` of rank 0 makes a scalar.
  void describe(const Id& dataset, const char* name, hid_t type, const Coords& shape, hid_t given_type,
                const void* values) const {
    const Id attribute = own(H5Acreate2(dataset.get(), name, type, space(shape).get(), H5P_DEFAULT, H5P_DEFAULT));
    check(H5Awrite(attribute.get(), given_type, values));
  }

  void describe(const Id& dataset, const char* name, const Coords& shape, const std::vector<const char*>& texts) const {
    const Id type = own(H5Tcopy(H5T_C_S1));
    check(H5Tset_size(type.get(), H5T_VARIABLE));
    check(H5Tset_cset(type.get(), H5T_CSET_UTF8));
    describe(dataset, name, type.get(), shape, type.get(), static_cast<const void*>(texts.data()));
  }

  void describe_place(const Id& dataset) const {
    const Geometry& geometry = spec_.geometry;
    if (!geometry.is_placed()) return;
    const std::vector<double> spacing = geometry.spacing_without_channels();
    const std::string unit = unit_name(geometry.unit);
    describe(dataset, unit == "um" ? "element_size_um" : "spacing", H5T_IEEE_F64LE, {std::ssize(spacing)},
             H5T_NATIVE_DOUBLE, spacing.data());
    if (geometry.affine) describe(dataset, "affine", H5T_IEEE_F64LE, {3, 4}, H5T_NATIVE_DOUBLE, &*geometry.affine);
    describe(dataset, "frame", {}, {std::string(frame_name(geometry.frame)).c_str()});
    if (!unit.empty()) describe(dataset, "unit", {}, {unit.c_str()});
    if (!geometry.crs.empty()) describe(dataset, "crs", {}, {geometry.crs.c_str()});
  }

  // As h5py's dims[i].label.
  void describe_axes(const Id& dataset) const {
    std::vector<const char*> names;
    names.reserve(spec_.geometry.axes.size());
    for (const NamedAxis& axis : spec_.geometry.axes) names.push_back(axis.name.c_str());
    if (std::ranges::any_of(names, [](const char* name) { return *name != '\0'; }))
      describe(dataset, "DIMENSION_LABELS", {std::ssize(names)}, names);
  }

  WriterSpec spec_;
  Storage storage_{{}};
  OutputFile output_;
  Id file_;
  Id type_;
  Id dataset_;
};

void check_hdf5_output(const WriterSpec& spec) {
  if (std::error_code absent; !std::filesystem::exists(spec.file(), absent)) return;
  Storage storage({});
  if (list_arrays(storage, spec.file()) != std::vector{inner_of(spec)}) {
    fail(ErrorCode::kData, "{}: holds other arrays than {}, which replacing it would lose; write a file of its own",
         spec.file(), inner_of(spec));
  }
}

std::unique_ptr<ArrayWriter> open_hdf5_writer(const WriterSpec& spec) { return std::make_unique<Hdf5Writer>(spec); }

}  // namespace

const OutputFormat kHdf5Output{.extensions = ".h5 .hdf5",
                               .codecs = "gzip none",
                               .open = open_hdf5_writer,
                               .check = check_hdf5_output,
                               .holds_place = [](const Geometry&) { return true; },
                               .holds_nodata = true,
                               .has_chunks = true,
                               .has_inner_path = true};

}  // namespace patchfeed
