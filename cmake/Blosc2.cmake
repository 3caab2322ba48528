# Sets blosc2_CFLAGS and blosc2_LINK_LIBRARIES, to the system's c-blosc2 if it has one.
pkg_check_modules(blosc2 QUIET blosc2>=2.15)
if(blosc2_FOUND)
  return()
endif()

# Debian 12 has none, so it is taken from its makers' wheel.
set(wheel_version 4.18.0)
set(wheel_dir ${PROJECT_BINARY_DIR}/blosc2-${wheel_version})
if(NOT EXISTS ${wheel_dir}/blosc2/lib/libblosc2.a)
  # With -I, pip is found inside another pip's isolated build too.
  execute_process(
    COMMAND python3 -I -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all:
      --python-version 3.12 --dest ${wheel_dir} blosc2==${wheel_version}
    RESULT_VARIABLE failed ERROR_VARIABLE reason)
  file(GLOB wheel ${wheel_dir}/blosc2-*.whl)
  if(failed OR NOT wheel)
    message(FATAL_ERROR "c-blosc2 2.15 or later is not installed, and pip could not fetch its wheel. Install it or "
      "python3-pip, or leave .b2nd out with -DPATCHFEED_BLOSC2=OFF.\n${reason}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${wheel_dir} PATTERNS blosc2/include blosc2/lib/libblosc2.a)
  file(REMOVE ${wheel})
endif()

# That archive holds its own zstd, LZ4 and zlib, and shares names with c-blosc 1. So what is used of it becomes one
# object in which every other name is local.
set(used blosc2_create_dctx blosc2_decompress_ctx blosc2_free_ctx)
list(TRANSFORM used PREPEND -Wl,--undefined= OUTPUT_VARIABLE pull)
list(TRANSFORM used PREPEND --keep-global-symbol= OUTPUT_VARIABLE keep)
add_custom_command(
  OUTPUT ${wheel_dir}/blosc2.o
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib ${pull} ${wheel_dir}/blosc2/lib/libblosc2.a -o ${wheel_dir}/blosc2.o
  COMMAND ${CMAKE_OBJCOPY} ${keep} ${wheel_dir}/blosc2.o
  DEPENDS ${CMAKE_CURRENT_LIST_FILE}
  VERBATIM)
add_library(patchfeed_blosc2 STATIC ${wheel_dir}/blosc2.o)
set_target_properties(patchfeed_blosc2 PROPERTIES LINKER_LANGUAGE C)
set(blosc2_CFLAGS -isystem${wheel_dir}/blosc2/include)
set(blosc2_LINK_LIBRARIES patchfeed_blosc2 Threads::Threads ${CMAKE_DL_LIBS} m)
