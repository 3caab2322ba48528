#include <filesystem>

#include "array_report.h"
#include "base/error.h"
#include "base/url.h"
#include "catalog/problem.h"
#include "formats/drawing.h"
#include "formats/formats.h"
#include "formats/masked_volume.h"
#include "formats/text_fields.h"
#include "inspection/array_files.h"
#include "inspection/read_cost.h"
#include "local.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestFolder = 16;

// Each chunk takes a look at the store.
bool is_quick_to_count(const Volume& volume) {
  constexpr int64_t kMostChunks = 16384;
  const ArrayInfo& info = volume.info();
  Coords grid = info.chunk;
  for (int axis = 0; axis < grid.rank(); ++axis) grid[axis] = ceil_div(info.shape[axis], info.chunk[axis]);
  return !is_url(volume.name()) && grid.product() <= kMostChunks;
}

class Inspection {
 public:
  explicit Inspection(const InspectFlags& flags)
      : flags_(flags), storage_(flags.stats ? one_pass_options(flags.cache) : storage_options(flags.cache)) {
    if (!flags.patch.empty()) patch_ = parse_shape(flags.patch, "--patch");
  }

  // A lone file's fault is thrown. Among several, it is reported and the others go on.
  int run() {
    std::vector<std::string> files;
    std::vector<std::string> paths = flags_.paths;
    for (std::string& path : paths) {
      path = without_secrets(path);
      std::ranges::move(files_at(path), std::back_inserter(files));
    }
    is_listing_ = files.size() > 1 || files != paths;
    for (size_t i = 0; i < files.size(); ++i) {
      if (!flags_.stats) reporter_.progress("reading headers", static_cast<int64_t>(i), std::ssize(files));
      guarded(files[i], [&] { add_file(ArrayName::parse(files[i])); });
    }
    reporter_.clear();
    if (flags_.json) {
      print_json({{"arrays", arrays_}, {"problems", problems_}});
    } else if (is_listing_) {
      if (rows_.size() > 1) print_table(rows_, "<<<<<<<<");
      fmt::print("{}, {}\n", counted(count_, "array"), bytes_text(bytes_));
    } else if (count_ == 0) {
      fmt::print("{}: holds no array\n", printable(files.front()));
    }
    return problems_.empty() ? 0 : 1;
  }

 private:
  // A folder stands for the arrays under it, and for its slices if they stack.
  std::vector<std::string> files_at(const std::string& path) {
    std::error_code absent;
    Folders folders(storage_);
    const bool may_be_folder = is_url(path) ? find_inner(path) == std::string::npos : fs::is_directory(path, absent);
    if (!may_be_folder || !folders.is_folder(path)) return {path};
    std::vector<std::string> files = folders.files_under(path, kDeepestFolder);
    const auto is_slice = [](const std::string& name) {
      return name.find('/') == std::string::npos &&
             (is_picture(name) || lowercase(array_extension(name)).starts_with(".tif"));
    };
    const auto opens = [&] {
      return attempt(
          {}, [](const Problem&) {},
          [&] {
            open_volume(storage_, {path, ""});
          });
    };
    const bool is_stack = std::ranges::any_of(files, is_slice) && opens();
    if (is_stack) std::erase_if(files, is_slice);
    for (std::string& file : files) file = joined(path, file);
    // With no array's name in it, opening it says what it holds instead.
    if (is_stack || files.empty()) files.insert(files.begin(), path);
    return files;
  }

  void guarded(const std::string& path, FunctionRef<void()> step) {
    if (!is_listing_) return step();
    attempt(
        {},
        [&](const Problem& problem) {
          reporter_.clear();
          fmt::print(stderr, "patchfeed: {}\n", printable(problem.message));
          problems_.push_back({{"path", path}, {"message", problem.message}});
        },
        step);
  }

  void add_file(const ArrayName& name) {
    const std::vector<std::string> inners =
        name.inner.empty() ? list_arrays(storage_, name.file) : std::vector{name.inner};
    for (const std::string& inner : inners) {
      const ArrayName array{name.file, inner};
      guarded(array.text(), [&] { add_array(open_volume(storage_, array), is_listing_ || inners.size() > 1); });
    }
  }

  void add_array(std::unique_ptr<Volume> opened, bool is_among_others) {
    ArrayReport report{.name = opened->name(), .info = opened->info(), .lacks_grid = lacks_grid(*opened)};
    // Statistics leave out what a mask hides.
    opened = mark_missing(std::move(opened));
    Volume& volume = *opened;
    const int64_t bytes = report.info.checked_bytes(report.name);
    // A container's small tables hold no patch.
    if (patch_ && !report.lacks_grid && (!is_among_others || (report.info.shape.rank() >= patch_->rank() && bytes > 0)))
      report.patch = patch_in(volume, *patch_);
    if (flags_.stats || (!is_listing_ && is_quick_to_count(volume))) {
      const auto counting = [&] { reporter_.progress("counting chunks", 0, 0); };
      // A damaged chunk is for a read to report, and does not hide the header.
      attempt(
          {}, [](const Problem&) {},
          [&] { report.chunks = volume.count_chunks(Box::whole(report.info.shape), counting); });
    }
    if (flags_.stats && !report.lacks_grid) {
      const auto unpacking = [&] { reporter_.progress("unpacking", 0, 0); };
      volume.prepare(unpacking);
      if (volume.info().access == Access::kUnpacked) (void)volume.warm(1, unpacking);
      report.statistics = statistics_of(
          volume, storage_.budget, [&](int64_t done, int64_t total) { reporter_.progress("measuring", done, total); });
    }
    ++count_;
    bytes_ = std::min(kMaxCount, bytes_ + bytes);
    if (flags_.json) {
      arrays_.push_back(report.json());
    } else if (is_listing_ && !patch_ && !flags_.stats) {
      rows_.push_back(report.row());
    } else {
      reporter_.clear();
      report.print();
    }
  }

  const InspectFlags& flags_;
  Storage storage_;
  Budget::Share program_ = reserve_program(storage_.budget);
  TerminalReporter reporter_;
  std::optional<Coords> patch_;
  bool is_listing_ = false;
  int64_t count_ = 0;
  int64_t bytes_ = 0;
  Json arrays_ = Json::array();
  Json problems_ = Json::array();
  Table rows_{{ArrayReport::kHeadings.begin(), ArrayReport::kHeadings.end()}};
};

}  // namespace

int inspect(const InspectFlags& flags) { return Inspection(flags).run(); }

}  // namespace patchfeed::cli
