#pragma once

#include <exception>
#include <functional>

// What both extension modules need of the interpreter.
namespace patchfeed::python {

// Runs `work`, which must touch no Python object unless it takes the GIL, while other Python threads run.
void without_gil(const std::function<void()>& work);

// For nanobind's register_exception_translator: raises a patchfeed::Error as the class that its code has in _errors.py.
void translate_error(const std::exception_ptr& exception, void* unused);

}  // namespace patchfeed::python
