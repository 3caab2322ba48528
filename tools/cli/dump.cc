#include <filesystem>
#include <map>

#include "base/error.h"
#include "formats/formats.h"
#include "formats/npy.h"
#include "formats/npy/npy_writer.h"
#include "json_output.h"
#include "local.h"
#include "open_stream.h"
#include "progress_bar.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

// The rows of an NPY file that patchfeed wrote, whose header is laid out like no other writer's; else -1.
int64_t rows_written_by_us(const fs::path& path) {
  try {
    Storage storage({});
    const ArrayInfo info = open_volume(storage, {path, ""})->info();
    const std::string header = npy_header(info.encoding.dtype, info.shape);
    return info.shape.rank() > 0 && storage.files.open(path)->read_text(0, std::ssize(header)) == header ? info.shape[0]
                                                                                                         : -1;
  } catch (const Error&) {
    return -1;
  }
}

// Only an earlier dump's files may be replaced: any other array of the same name could be the user's data.
void prepare_folder(const fs::path& folder, const std::vector<std::string>& names) {
  check_replaceable(folder, true);
  make_folder_for(folder / "index.npy");
  const int64_t earlier_rows = rows_written_by_us(folder / "index.npy");
  for (const std::string& name : names) {
    const fs::path path = folder / (name + ".npy");
    if (fs::exists(fs::symlink_status(path)) && (earlier_rows < 0 || rows_written_by_us(path) != earlier_rows)) {
      fail(ErrorCode::kData, "{}: exists and is not from the last dump here; choose another --out", path.string());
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
    if (!std::equal(shape_.begin() + 1, shape_.end(), tensor.shape().begin() + 1)) {
      fail(ErrorCode::kUsage,
           "the batches are padded to different shapes; dump one at a time, with --start and --batches 1");
    }
    Box rows = Box::whole(Coords(tensor.shape()));
    rows.start[0] = std::exchange(shape_[0], shape_[0] + rows.size[0]);
    writer_.write({static_cast<const std::byte*>(tensor.data()), rows, c_strides(rows.size, size_of(tensor.dtype()))},
                  shape_);
  }
  void finish() { writer_.finish(shape_); }
  [[nodiscard]] const Coords& shape() const { return shape_; }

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
  bar.clear();
  if (!flags.json) return;
  Json shapes;
  for (const auto& [name, column] : columns) shapes[name] = json_of(column.shape());
  print_json({{"folder", flags.out}, {"batches", done}, {"shapes", shapes}});
}

}  // namespace patchfeed::cli
