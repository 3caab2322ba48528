#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/format.h"
#include "formats/tiff/tiff_file.h"

// How a TIFF file's pages make up arrays, by the conventions that tifffile follows.
namespace patchfeed::tif {

inline constexpr int64_t kMaxPages = int64_t{1} << 20;

// All that is read from a file's directories.
struct Contents {
  std::shared_ptr<const File> file;
  bool swapped = false;
  std::vector<Page> pages;
  std::string description;                             // the first page's
  std::vector<std::pair<size_t, std::string>> shapes;  // later pages whose description gives a shape
  std::array<double, 2> pixels_per_unit{};             // columns, rows
  std::array<double, 2> geographic_steps{};            // columns, rows
  std::optional<long double> nodata;
  int64_t stk_planes = 0;       // of a MetaMorph stack, which has one directory
  int64_t directory_bytes = 0;  // see TiffFile
};
enum class Descriptions { kRead, kSkipped };
// What it takes, and the series that are made of it, goes to the probe's memory.
Contents read_contents(const Probe& probe, const std::shared_ptr<const File>& file, Descriptions descriptions);

struct PlacedPage {
  std::shared_ptr<const Contents> contents;
  const Page* page = nullptr;
};

// Pages of one type, in C order over the axes that are not a page's own.
struct Series {
  std::string format = "TIFF";
  Coords shape;
  std::array<int, kPageRank> axis_of{-1, -1, -1, -1, -1};  // for each of a page's axes; -1 where the series drops it
  std::optional<int> channel_axis;
  std::vector<double> spacing;
  std::vector<PlacedPage> pages;
  bool one_directory = false;  // only the first page is listed, and the elements of the others follow its own

  // Appends an axis that counts pages, unless its length is 1.
  void add_outer_axis(int64_t length, double step, bool is_channel, const std::string& name);
  // Completes the shape with the axes of the first page.
  void add_page_axes(const std::array<double, 2>& steps, const std::string& name);
};

// Never empty. The first is the main one. Throws kData.
std::vector<Series> series_in(const Probe& probe, const std::shared_ptr<const Contents>& contents);
// One for each type of page, whatever the metadata says.
std::vector<Series> plain_series(const std::shared_ptr<const Contents>& contents, size_t first_page = 0);
// Empty if the description is not OME-XML, or lists no planes.
std::vector<Series> ome_series(const Probe& probe, const std::shared_ptr<const Contents>& contents);

std::unique_ptr<Volume> make_series_volume(Storage& storage, const std::string& name, const Series& series);

}  // namespace patchfeed::tif
