// patchfeed._client: the C++ client, for _loader.py to wrap. _client.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "dlpack.h"
#include "interpreter.h"
#include "signals.h"
#include "stream.h"

namespace patchfeed::python {
namespace {

namespace nb = nanobind;

void* cuda_stream_of(uintptr_t handle) {
  return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr): Python knows streams as numbers
}

// The buffer protocol: the bytes of a host tensor, writable, for as long as the view lives.
int get_bytes(PyObject* self, Py_buffer* view, int flags) {
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  if (tensor.device() < 0) return PyBuffer_FillInfo(view, self, tensor.data(), tensor.bytes(), 0, flags);
  view->obj = nullptr;
  PyErr_SetString(PyExc_BufferError, "the tensor is on the GPU; use DLPack");
  return -1;
}

void bind_buffer(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(get_bytes)}, {0, nullptr}}};
  nb::class_<Tensor>(module, "Buffer", nb::type_slots(slots.data()))
      .def_prop_ro("dtype", [](const Tensor& self) { return name_of(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return std::vector(self.shape().begin(), self.shape().end()); })
      .def_prop_ro("bytes", &Tensor::bytes)
      .def_prop_ro("device", &Tensor::device)
      .def("record_stream", [](const Tensor& self, uintptr_t stream) { self.record_stream(cuda_stream_of(stream)); })
      .def("capsule", &dlpack_capsule);
}

// The callbacks are borrowed: they are module-level functions, and so the loader may die without the GIL.
void add_callbacks(Options& options, nb::handle on_progress, nb::handle on_warning) {
  options.on_wait = answer_signals;
  options.on_progress = [on_progress](std::string_view task, int64_t done, int64_t total) {
    const nb::gil_scoped_acquire gil;
    on_progress(task, done, total);
  };
  options.on_warning = [on_warning](std::string_view message) {
    const nb::gil_scoped_acquire gil;
    on_warning(message);
  };
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("part", &Options::part)
      .def_rw("address", &Options::address)
      .def_rw("transport", &Options::transport)
      .def_rw("device", &Options::device)
      .def_rw("rank", &Options::rank)
      .def_rw("world", &Options::world)
      .def_rw("prefetch", &Options::prefetch)
      .def_rw("memory", &Options::memory)
      .def_rw("cache_dir", &Options::cache_dir)
      .def_rw("cache_size", &Options::cache_size)
      .def_rw("connect_timeout", &Options::connect_timeout)
      .def_rw("tls_ca", &Options::tls_ca)
      .def_rw("tls_cert", &Options::tls_cert)
      .def_rw("tls_key", &Options::tls_key)
      .def_rw("token_file", &Options::token_file);
}

nb::object step(Stream& self, Stream::Loop& loop, uintptr_t cuda_stream) {
  Stream::Step result;
  without_gil([&] { result = self.step(loop, cuda_stream_of(cuda_stream)); });
  if (result.ended) throw nb::stop_iteration();
  if (!result.batch) return nb::none();
  nb::dict buffers;
  for (const std::string& name : result.batch->names()) buffers[name.c_str()] = (*result.batch)[name];
  return {std::move(buffers)};
}

// Makes a function of a Loader a method of Stream that releases the GIL.
template <typename Result, typename... Args>
auto on_loader(Result (*function)(Loader&, Args...)) {
  return [function](Stream& self, Args... args) {
    if constexpr (std::is_void_v<Result>) {
      without_gil([&] { self.use([&](Loader& loader) { function(loader, args...); }); });
    } else {
      Result result;
      without_gil([&] { self.use([&](Loader& loader) { result = function(loader, args...); }); });
      return result;
    }
  };
}

void bind_stream(nb::module_& module) {
  nb::class_<Stream::Loop>(module, "Loop").def(nb::init<>());
  nb::class_<Stream>(module, "Stream")
      .def("__init__",
           [](Stream* self, const Spec& spec, Options options, nb::handle on_progress, nb::handle on_warning) {
             add_callbacks(options, on_progress, on_warning);
             without_gil([&] { new (self) Stream(spec, std::move(options)); });
           })
      .def("step", step)
      .def("steps", on_loader(+[](Loader& loader) { return loader.size(); }))
      .def("samples", on_loader(+[](Loader& loader) { return loader.samples(); }))
      .def("subjects", on_loader(+[](Loader& loader) { return loader.subjects(); }))
      .def("stitch_plans", on_loader(+[](Loader& loader) { return detail::stitch_plans(loader); }))
      .def("rank_post", on_loader(+[](Loader& loader) {
             return std::tuple(detail::rank_post(loader).topic, detail::rank_post(loader).terms);
           }))
      .def("transport", on_loader(+[](Loader& loader) { return std::string(loader.transport()); }))
      .def("set_epoch", on_loader(+[](Loader& loader, int64_t epoch) { loader.set_epoch(epoch); }))
      .def("seek", on_loader(+[](Loader& loader, int64_t epoch, int64_t first) { loader.seek(epoch, first); }))
      .def("load_state", on_loader(+[](Loader& loader, const std::string& state) { loader.load_state_dict(state); }))
      .def("daemon_memory", on_loader(+[](Loader& loader) {
             const DaemonMemory memory = loader.daemon_memory();
             return std::tuple(memory.rss, memory.peak_rss, memory.budget);
           }))
      .def("state",
           [](Stream& self) {
             std::string state;
             without_gil([&] { state = self.state(); });
             return state;
           })
      .def("close", [](Stream& self) { without_gil([&] { self.close(); }); });
}

void bind(nb::module_& module) {
  // Batches that a program still holds at exit are no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  module.attr("version") = PATCHFEED_VERSION;
  nb::class_<Spec>(module, "Spec")
      .def_static("from_file", &Spec::from_file)
      .def_static("from_string", [](const std::string& text) { return Spec::from_string(text); });
  module.def("compare_ranks", detail::compare_ranks);
  module.def("read_capsule", read_capsule);
  bind_buffer(module);
  bind_options(module);
  bind_stream(module);
}

}  // namespace
}  // namespace patchfeed::python

NB_MODULE(_client, module) { patchfeed::python::bind(module); }  // NOLINT(performance-unnecessary-value-param)
