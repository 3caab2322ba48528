#include <filesystem>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/formats.h"
#include "formats/hdf5/library.h"
#include "stitch/array_writer.h"
#include "stitch/raw_file.h"
#include "stitch/staging.h"

namespace patchfeed {
namespace {

using hdf5::Id;

std::vector<hsize_t> sizes(const Coords& coords) { return {coords.begin(), coords.end()}; }

std::string inner_of(const OutputSpec& spec) {
  const std::string given = ArrayName::parse(spec.name).inner;
  return given.empty() ? "/data" : given;
}

class Hdf5Writer final : public ArrayWriter {
 public:
  explicit Hdf5Writer(const OutputSpec& spec) : spec_(spec), output_(spec.file()) {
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
    Id dataset = own(H5Dcreate2(file.get(), inner_of(spec).c_str(), type.get(), space(spec.shape).get(), links.get(),
                                layout.get(), H5P_DEFAULT));
    const Geometry& geometry = spec.geometry;
    describe(dataset, geometry.units == Geometry::kMicrometres ? "element_size_um" : "spacing", {spec.spatial_rank()},
             geometry.spacing);
    describe(dataset, "affine", {3, 4}, geometry.affine);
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
  }

  void finish() override {
    {
      const hdf5::Session session(storage_, spec_.name);
      check(H5Fflush(file_.get(), H5F_SCOPE_GLOBAL));
    }
    close();
    output_.publish();
  }

 private:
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

  void describe(const Id& dataset, const char* name, const Coords& shape, const std::vector<double>& values) const {
    if (values.empty()) return;
    const Id attribute =
        own(H5Acreate2(dataset.get(), name, H5T_IEEE_F64LE, space(shape).get(), H5P_DEFAULT, H5P_DEFAULT));
    check(H5Awrite(attribute.get(), H5T_NATIVE_DOUBLE, values.data()));
  }

  OutputSpec spec_;
  Storage storage_{{}};
  OutputFile output_;
  Id file_;
  Id type_;
  Id dataset_;
};

}  // namespace

void check_hdf5_output(const OutputSpec& spec) {
  if (std::error_code absent; !std::filesystem::exists(spec.file(), absent)) return;
  Storage storage({});
  if (list_arrays(storage, spec.file()) != std::vector{inner_of(spec)}) {
    fail(ErrorCode::kData, "{}: holds other arrays than {}, which replacing it would lose; write a file of its own",
         spec.file(), inner_of(spec));
  }
}

std::unique_ptr<ArrayWriter> open_hdf5_writer(const OutputSpec& spec) { return std::make_unique<Hdf5Writer>(spec); }

}  // namespace patchfeed
