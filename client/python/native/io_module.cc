// patchfeed._io: what touches files. A module of its own, so that a trainer loads no format library. _io.pyi describes
// it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cmath>

#include "array_file.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/attributes.h"
#include "interpreter.h"
#include "kernels/converter.h"
#include "signals.h"
#include "stitch/grid_stitcher.h"

namespace patchfeed::python {
namespace {

namespace nb = nanobind;
using Numbers = std::vector<int64_t>;
using Bytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <typename T>
using Dense = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

constexpr int64_t kSignalMilliseconds = 50;

// Runs long work without the GIL, and lets Ctrl-C end it.
void interruptibly(FunctionRef<void(Heartbeat)> work) {
  // Taking the GIL may mean waiting for another thread, so not at every heartbeat.
  std::atomic<int64_t> due = coarse_milliseconds() + kSignalMilliseconds;
  const auto heartbeat = [&] {
    if (coarse_milliseconds() < due) return;
    answer_signals();
    due = coarse_milliseconds() + kSignalMilliseconds;
  };
  without_gil([&] { work(heartbeat); });
}

void read_into(ArrayFile& self, const Numbers& start, const Numbers& step, const Numbers& count, const Bytes& out) {
  const Selection selection{Coords(start), Coords(step), Coords(count)};
  interruptibly([&](Heartbeat heartbeat) {
    self.read(selection, std::as_writable_bytes(std::span(out.data(), out.size())), heartbeat);
  });
}

void add(GridStitcher& self, const Dense<int64_t>& subject, const Dense<int64_t>& center, const Dense<bool>& valid,
         const Dense<int64_t>& index, const Dense<int64_t>& window_axes, const Dense<uint8_t>& values,
         std::string_view dtype, const Numbers& shape) {
  const GridStitcher::Rows rows{{subject.data(), subject.size()},
                                {center.data(), center.size()},
                                {valid.data(), valid.size()},
                                {index.data(), index.size()},
                                {window_axes.data(), window_axes.size()}};
  const std::optional<DType> known = dtype_named(dtype);
  if (!known) fail(ErrorCode::kUsage, "a prediction of {} cannot be stitched; give real numbers", dtype);
  interruptibly([&](Heartbeat heartbeat) { self.add(rows, {values.data(), *known, shape}, heartbeat); });
}

void bind_stitcher(nb::module_& module) {
  nb::class_<GridStitcher>(module, "GridStitcher")
      .def("__init__",
           [](GridStitcher* self, const std::vector<std::string>& plans, const std::string& out,
              const std::string& blend, const std::string& reduce, const std::string& dtype, bool overwrite,
              const std::string& memory, const std::string& run, bool resume) {
             const StitchOptions options{blend, reduce, dtype, overwrite, memory, run, resume};
             without_gil([&] { new (self) GridStitcher(plans, out, options); });
           })
      .def_prop_ro("undoes_turns", &GridStitcher::undoes_turns)
      .def_prop_ro("first_step", &GridStitcher::first_step)
      .def_prop_ro("warning", [](const GridStitcher& self) { return printable(self.warning()); })
      .def("add", add)
      .def("flush", [](GridStitcher& self) { interruptibly([&](Heartbeat heartbeat) { self.flush(heartbeat); }); })
      .def("abandon", [](GridStitcher& self) { interruptibly([&](Heartbeat heartbeat) { self.abandon(heartbeat); }); })
      .def("finish", [](GridStitcher& self) {
        std::vector<std::string> names;
        interruptibly([&](Heartbeat heartbeat) { names = self.finish(heartbeat); });
        return names;
      });
}

// The name and the kind of each.
std::vector<std::pair<std::string, std::string>> axes_of(const ArrayFile& self) {
  constexpr std::array<const char*, 4> kKinds{"", "space", "time", "channel"};
  std::vector<std::pair<std::string, std::string>> axes;
  for (const auto& [name, kind] : self.info().axes)
    axes.emplace_back(printable(name), kKinds.at(static_cast<size_t>(kind)));
  return axes;
}

// What a missing voxel reads as.
nb::object nodata_of(const ArrayFile& self) {
  const ArrayInfo& info = self.info();
  if (!info.nodata) return nb::none();
  const long double stored = *info.nodata;
  if (info.shows_nodata_as_nan) return nb::float_(std::nan(""));
  if (const auto& scale = info.encoding.scale) {
    return nb::float_(static_cast<float>(static_cast<double>(stored) * scale->slope + scale->intercept));
  }
  if (kind_of(info.encoding.dtype) == 'f') return nb::float_(static_cast<double>(stored));
  // A mark in a wider dtype is none of the values.
  if (!can_hold(info.encoding.value_dtype(), stored)) return nb::none();
  return stored < 0 ? nb::int_(static_cast<int64_t>(stored)) : nb::int_(static_cast<uint64_t>(stored));
}

std::vector<nb::bytes> levels_of(const ArrayFile& self) {
  std::vector<nb::bytes> names;
  for (const Level& level : self.info().levels) {
    const std::string name = level.name.text();
    names.emplace_back(name.data(), name.size());
  }
  return names;
}

std::map<int64_t, std::string> classes_of(const ArrayFile& self) {
  std::map<int64_t, std::string> classes = self.info().class_names;
  for (auto& [value, name] : classes) name = printable(name);
  return classes;
}

void bind_array_file(nb::module_& module) {
  nb::class_<ArrayFile>(module, "ArrayFile")
      .def("__init__",
           [](ArrayFile* self, const nb::bytes& name) {
             const std::string text(name.c_str(), name.size());
             without_gil([&] { new (self) ArrayFile(text); });
           })
      .def_prop_ro("shape",
                   [](const ArrayFile& self) { return Numbers(self.info().shape.begin(), self.info().shape.end()); })
      .def_prop_ro("dtype", [](const ArrayFile& self) { return name_of(self.info().encoding.value_dtype()); })
      .def_prop_ro("spacing", [](const ArrayFile& self) { return self.info().spacing; })
      .def_prop_ro("axes", axes_of)
      .def_prop_ro("unit", [](const ArrayFile& self) { return unit_name(self.info().unit); })
      .def_prop_ro("affine", [](const ArrayFile& self) { return self.info().affine; })
      .def_prop_ro("placed_axes", [](const ArrayFile& self) { return self.info().placed_axes(); })
      .def_prop_ro("frame", [](const ArrayFile& self) { return frame_name(self.info().frame); })
      .def_prop_ro("crs", [](const ArrayFile& self) { return printable(self.info().crs); })
      .def_prop_ro("nodata", nodata_of)
      .def_prop_ro("levels", levels_of)
      .def_prop_ro("class_names", classes_of)
      .def("read_into", read_into, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  bind_array_file(module);
  bind_stitcher(module);
}

}  // namespace
}  // namespace patchfeed::python

NB_MODULE(_io, module) { patchfeed::python::bind(module); }  // NOLINT(performance-unnecessary-value-param)
