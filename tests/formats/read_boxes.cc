// Reads boxes through the Volume interface, for the tests in Python.
//
//   read_boxes ROOT MEMORY CACHE_DIR CACHE_SIZE ARRAY... < boxes > elements
//
// Each input line is an array's number, a start and a size. Several threads read the boxes, in every I/O mode. The
// output is their values in C order; stderr ends with the peak resident set in bytes.

#include <cstdio>
#include <iostream>
#include <iterator>
#include <sstream>

#include "core/error.h"
#include "core/program.h"
#include "formats/formats.h"
#include "transform/converter.h"

namespace patchfeed {
namespace {

constexpr int kThreads = 3;

std::vector<std::byte> read_box(const Volume& volume, std::span<const int64_t> numbers, IoMode mode) {
  const size_t rank = numbers.size() / 2;
  const Box box{Coords(numbers.first(rank)), Coords(numbers.last(rank))};
  const Encoding& encoding = volume.info().encoding;
  const int64_t element_size = size_of(encoding.value_dtype());
  std::vector<std::byte> values(box.size.product() * element_size, std::byte{0xa5});
  const MutableView out{values.data(), box, c_strides(box.size, element_size)};
  const Converter converter(encoding, encoding.value_dtype(), false);
  int64_t delivered = 0;
  Reader reader(mode);
  volume.read_ahead(box);
  volume.read(box, reader, [&](const View& piece) {
    if (!box.contains(piece.box)) fail(ErrorCode::kInternal, "a piece lies outside the box");
    delivered += piece.box.size.product();
    (void)converter.copy(piece, out.slice(piece.box));
  });
  if (delivered != box.size.product()) fail(ErrorCode::kInternal, "pieces overlap or leave gaps");
  return values;
}

int run(const std::vector<std::string>& arguments) {
  Storage storage({{arguments.at(0)},
                   parse_bytes(arguments.at(1), "MEMORY"),
                   arguments.at(2),
                   parse_bytes(arguments.at(3), "CACHE_SIZE")});
  const std::span arrays = std::span(arguments).subspan(4);
  std::vector<std::vector<int64_t>> boxes;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream numbers(line);
    boxes.emplace_back(std::istream_iterator<int64_t>(numbers), std::istream_iterator<int64_t>());
  }

  // Reserves what a stream would.
  const Budget::Share base =
      storage.budget.reserve(resident_set().now + 4 * kMiB + 2 * kKiB * std::ssize(arrays), "the test");
  std::vector<std::unique_ptr<Volume>> volumes(arrays.size());
  run_in_parallel(std::ssize(arrays), kThreads, [&](int64_t i) {
    volumes[i] = open_volume(storage, ArrayName::parse(arrays[i]));
    volumes[i]->prepare([] {});
  });
  int64_t working_bytes = 0;
  for (const auto& volume : volumes) working_bytes = std::max(working_bytes, volume->working_bytes());
  const Budget::Share working = storage.budget.reserve(kThreads * working_bytes, "reading");

  constexpr size_t kBoxesAtOnce = 24;
  for (size_t first = 0; first < boxes.size(); first += kBoxesAtOnce) {
    std::vector<std::vector<std::byte>> results(std::min(kBoxesAtOnce, boxes.size() - first));
    run_in_parallel(std::ssize(results), kThreads, [&](int64_t i) {
      const std::span<const int64_t> line = boxes[first + i];
      results[i] = read_box(*volumes.at(line[0]), line.subspan(1), static_cast<IoMode>(i % 3));
    });
    for (const auto& result : results)
      std::cout.write(reinterpret_cast<const char*>(result.data()), std::ssize(result));
  }
  fmt::print(stderr, "{}\n", resident_set().peak);
  return std::cout.flush() ? 0 : 1;
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  return patchfeed::run_program("read_boxes", [&] { return patchfeed::run({argv + 1, argv + argc}); });
}
