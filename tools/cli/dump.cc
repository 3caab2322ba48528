#include <filesystem>
#include <map>

#include "core/error.h"
#include "io/npy_writer.h"
#include "open_stream.h"
#include "progress_bar.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

// Only an earlier dump's files may be replaced: any other array of the same name could be the user's data.
void prepare_folder(const fs::path& folder, const std::vector<std::string>& names) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    fail(ErrorCode::kResources, "{}: cannot create it: {}; choose another --out", folder.string(), error.message());
  const bool earlier_dump = std::ranges::all_of(std::array{"subject.npy", "center.npy", "index.npy", "valid.npy"},
                                                [&](const char* name) { return fs::exists(folder / name); });
  for (const std::string& name : names) {
    const fs::path path = folder / (name + ".npy");
    if (!earlier_dump && fs::exists(fs::symlink_status(path))) {
      fail(ErrorCode::kData, "{}: exists and is not from an earlier dump; choose another --out", path.string());
    }
  }
}

// One tensor's batches, concatenated.
class Column {
 public:
  Column(const std::string& path, const Tensor& first)
      : writer_(path, first.dtype(), static_cast<int>(first.shape().size())), shape_(first.shape()) {
    shape_[0] = 0;
  }

  void append(const Tensor& tensor) {
    Box rows = Box::whole(Coords(tensor.shape()));
    rows.start[0] = std::exchange(shape_[0], shape_[0] + rows.size[0]);
    writer_.write({static_cast<const std::byte*>(tensor.data()), rows, c_strides(rows.size, size_of(tensor.dtype()))},
                  shape_);
  }
  void finish() { writer_.finish(shape_); }

 private:
  NpyWriter writer_;
  Coords shape_;
};

}  // namespace

void dump(const DumpFlags& flags) {
  Loader loader = open_stream(flags.stream);
  loader.seek(flags.epoch, flags.start);
  const int64_t left = loader.size() - flags.start;
  const int64_t steps = flags.batches > 0 ? std::min(flags.batches, left) : left;

  std::map<std::string, Column> columns;
  ProgressBar bar;
  int64_t done = 0;
  for (const Batch& batch : loader) {
    if (done == 0) prepare_folder(flags.out, batch.names());
    for (const std::string& name : batch.names()) {
      columns.try_emplace(name, fs::path(flags.out) / (name + ".npy"), batch[name]).first->second.append(batch[name]);
    }
    bar.show("dumping", ++done, steps);
    if (done == steps) break;
  }
  for (auto& [name, column] : columns) column.finish();
}

}  // namespace patchfeed::cli
