# A wheel's build names its interpreter. Any other uses the build folder's venv, and does without Python if that lacks
# nanobind.
if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${PROJECT_BINARY_DIR}/venv/bin/python)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE no_nanobind ERROR_QUIET)
if(no_nanobind AND NOT SKBUILD)
  message(STATUS "Python client: left out, since ${Python_EXECUTABLE} has no nanobind")
  return()
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# build/python holds an importable package: the modules, and links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/patchfeed)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS patchfeed/*.py patchfeed/*.pyi patchfeed/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

function(patchfeed_python_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "SOURCES;LINKS")
  nanobind_add_module(${name} ${stable_abi} NB_SUPPRESS_WARNINGS NB_DOMAIN patchfeed ${module_SOURCES})
  target_link_libraries(${name} PRIVATE patchfeed_python_interpreter ${module_LINKS})
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS ${name} DESTINATION patchfeed COMPONENT wheel EXCLUDE_FROM_ALL)
endfunction()

add_library(patchfeed_python_interpreter STATIC native/interpreter.cc)
target_link_libraries(patchfeed_python_interpreter PRIVATE Python::Module)
# A wheel for Python 3.12 serves every later one too.
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi STABLE_ABI)
  target_compile_definitions(patchfeed_python_interpreter PRIVATE Py_LIMITED_API=0x030C0000)
endif()
target_include_directories(patchfeed_python_interpreter PUBLIC ${PROJECT_SOURCE_DIR}/include)

# _client uses the shared library, so that a process which also links that holds Protobuf's generated code once.
patchfeed_python_module(_client
  SOURCES native/client_module.cc native/dlpack.cc native/stream.cc
  LINKS patchfeed patchfeed_cuda)
patchfeed_python_module(_io
  SOURCES native/io_module.cc native/array_file.cc
  LINKS patchfeed_stitch)
if(TARGET nanobind-static)
  target_compile_options(nanobind-static PRIVATE -w)
endif()
target_compile_definitions(_client PRIVATE PATCHFEED_VERSION="${PROJECT_VERSION}")

add_custom_target(python_package DEPENDS _client _io patchfeedd patchfeed_cli)

# The library finds the daemon in ../bin. A wheel holds no links, so the library goes in under its soname.
install(TARGETS patchfeedd patchfeed_cli DESTINATION patchfeed/bin COMPONENT wheel EXCLUDE_FROM_ALL)
install(PROGRAMS $<TARGET_FILE:patchfeed> RENAME $<TARGET_SONAME_FILE_NAME:patchfeed>
  DESTINATION patchfeed/lib COMPONENT wheel EXCLUDE_FROM_ALL)
install(FILES patchfeed_launcher.py DESTINATION . COMPONENT wheel EXCLUDE_FROM_ALL)
