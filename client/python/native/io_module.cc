// patchfeed._io: what touches files. A module of its own, so that a trainer loads no format library. _io.pyi describes
// it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>

#include "array_file.h"
#include "interpreter.h"
#include "signals.h"

namespace patchfeed::python {
namespace {

namespace nb = nanobind;
using Numbers = std::vector<int64_t>;
using Bytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr int64_t kSignalMilliseconds = 50;

void read_into(ArrayFile& self, const Numbers& start, const Numbers& step, const Numbers& count, const Bytes& out) {
  const Selection selection{Coords(start), Coords(step), Coords(count)};
  // Taking the GIL may mean waiting for another thread, so not at every heartbeat.
  std::atomic<int64_t> due = coarse_milliseconds() + kSignalMilliseconds;
  const auto heartbeat = [&] {
    if (coarse_milliseconds() < due) return;
    answer_signals();
    due = coarse_milliseconds() + kSignalMilliseconds;
  };
  without_gil([&] { self.read(selection, std::as_writable_bytes(std::span(out.data(), out.size())), heartbeat); });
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
      .def("read_into", read_into, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate_error);
  bind_array_file(module);
}

}  // namespace
}  // namespace patchfeed::python

NB_MODULE(_io, module) { patchfeed::python::bind(module); }  // NOLINT(performance-unnecessary-value-param)
