// Reads boxes through the Volume interface, for the tests in Python.
//
//   read_boxes local|remote ROOT MEMORY CACHE_DIR CACHE_SIZE ARRAY... < boxes > elements
//
// Each input line is an array's number, a start and a size. Several threads read the boxes, in every I/O mode. The
// output is their values in C order; stderr ends with the peak resident set in bytes. With `remote` the files count
// as remote, and a read may use only what its plan has fetched.

#include <cstdio>
#include <future>
#include <iostream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/program.h"
#include "formats/formats.h"
#include "kernels/converter.h"

namespace patchfeed {
namespace {

constexpr int kThreads = 3;

class RemoteFiles final : public Store {
 public:
  explicit RemoteFiles(const std::string& root) : roots_({root}) {}

  [[nodiscard]] std::string resolve(const std::string& path) const override { return files_->resolve(path); }
  [[nodiscard]] bool is_link(const std::string& path) const override { return files_->is_link(path); }
  [[nodiscard]] FileStatus stat(const std::string& path) const override {
    FileStatus status = files_->stat(path);
    status.is_local = false;
    return status;
  }
  void list(const std::string& folder, FunctionRef<void(std::string_view)> visit) const override {
    files_->list(folder, visit);
  }
  [[nodiscard]] std::unique_ptr<Handle> open(const std::string& path, const std::string& name) const override {
    return files_->open(path, name);
  }

 private:
  Roots roots_;
  std::unique_ptr<Store> files_ = make_file_store(roots_);
};

// Returns the files that must be held until the read.
std::vector<std::shared_ptr<const File>> fetch(Storage& storage, const Volume& volume, const Box& box) {
  const BlockCache::Turn turn(storage.blocks);
  std::vector<std::shared_ptr<const File>> held;
  for (bool complete = false; !complete;) {
    ReadPlan plan;
    {
      const NonBlocking scope(&plan);
      volume.plan(box, plan);
    }
    complete = plan.complete;
    const auto fetched = std::make_shared<std::promise<Fetcher::Result>>();
    storage.fetcher.fetch(std::move(plan), turn,
                          [fetched](Fetcher::Result one) { fetched->set_value(std::move(one)); });
    const Fetcher::Result result = fetched->get_future().get();
    if (result.failure) std::rethrow_exception(result.failure);
    held.insert(held.end(), result.files.begin(), result.files.end());
  }
  return held;
}

std::vector<std::byte> read_box(const Volume& volume, std::span<const int64_t> numbers, IoMode mode, Storage* remote) {
  const size_t rank = numbers.size() / 2;
  const Box box{Coords(numbers.first(rank)), Coords(numbers.last(rank))};
  const Encoding& encoding = volume.info().encoding;
  const int64_t element_size = size_of(encoding.value_dtype());
  std::vector<std::byte> values(box.size.product() * element_size, std::byte{0xa5});
  const MutableView out{values.data(), box, c_strides(box.size, element_size)};
  const Converter converter(encoding, encoding.value_dtype(), false);
  int64_t delivered = 0;
  Reader reader(mode);
  std::vector<std::shared_ptr<const File>> held;
  std::optional<NonBlocking> scope;
  if (remote != nullptr) {
    held = fetch(*remote, volume, box);
    scope.emplace();
  } else {
    volume.read_ahead(box);
  }
  volume.read(box, reader, [&](const View& piece) {
    if (!box.contains(piece.box)) fail(ErrorCode::kInternal, "a piece lies outside the box");
    delivered += piece.box.size.product();
    (void)converter.copy(piece, out.slice(piece.box));
  });
  if (delivered != box.size.product()) fail(ErrorCode::kInternal, "pieces overlap or leave gaps");
  return values;
}

int run(const std::vector<std::string>& arguments) {
  const bool remote = arguments.at(0) == "remote";
  Storage storage({{arguments.at(1)},
                   parse_bytes(arguments.at(2), "MEMORY"),
                   arguments.at(3),
                   parse_bytes(arguments.at(4), "CACHE_SIZE"),
                   remote ? std::make_shared<RemoteFiles>(arguments.at(1)) : nullptr});
  const std::span arrays = std::span(arguments).subspan(5);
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
    // With nothing to read, it shows whether a packed stream is sound.
    if (boxes.empty() && volumes[i]->info().access == Access::kUnpacked) (void)volumes[i]->warm(1, [] {});
  });
  int64_t working_bytes = 0;
  for (const auto& volume : volumes) working_bytes = std::max(working_bytes, volume->working_bytes());
  const Budget::Share working = storage.budget.reserve(kThreads * working_bytes, "reading");

  constexpr size_t kBoxesAtOnce = 24;
  for (size_t first = 0; first < boxes.size(); first += kBoxesAtOnce) {
    std::vector<std::vector<std::byte>> results(std::min(kBoxesAtOnce, boxes.size() - first));
    // A plan may lean on a file that another thread then closes. The engine fetches again; here that would hide a gap.
    run_in_parallel(std::ssize(results), remote ? 1 : kThreads, [&](int64_t i) {
      const std::span<const int64_t> line = boxes[first + i];
      results[i] =
          read_box(*volumes.at(line[0]), line.subspan(1), static_cast<IoMode>(i % 3), remote ? &storage : nullptr);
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
