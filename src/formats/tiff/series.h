#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tiff/contents.h"

// How a TIFF file's pages make up arrays, by the conventions that tifffile follows.
namespace patchfeed::tif {

struct PlacedPage {
  std::shared_ptr<const Contents> contents;
  const Page* page = nullptr;
};

// Pages of one type, in C order over the axes that are not a page's own.
struct Series {
  std::string format = "TIFF";
  Coords shape;
  std::array<int, kPageRank> axis_of{-1, -1, -1, -1, -1};  // for each of a page's axes; -1 where the series drops it
  // For each axis: x, y, z, t, c, s for a page's samples beside other channels, or a space where the file does not say.
  std::string letters;
  std::vector<double> spacing;  // for each axis; 0 where unknown
  double unit = 0;
  std::optional<std::array<double, 3>> origin;  // x, y and z of the first voxel's middle, where the file says
  std::vector<PlacedPage> pages;
  bool one_directory = false;  // only the first page is listed, and the elements of the others follow its own

  [[nodiscard]] const Page& page() const { return *pages[0].page; }
  [[nodiscard]] const Contents& contents() const { return *pages[0].contents; }
  [[nodiscard]] std::optional<int> channel_axis() const;

  // Appends an axis that counts pages, unless its length is 1.
  void add_outer_axis(char letter, int64_t length, double step, const std::string& name);
  // Completes the shape with the axes of the first page. `steps` are those of its columns and rows.
  void add_page_axes(const std::array<double, 2>& steps, const std::string& name);
  // Takes `count` pages from `first` on. False if the metadata that calls for them must be left over from another file,
  // as when a program saves one slice of a stack with the stack's description.
  bool take_pages(const std::shared_ptr<const Contents>& contents, size_t first, int64_t count);
};

// Never empty. Throws kData.
std::vector<Series> series_in(const Probe& probe, const std::shared_ptr<const Contents>& contents);
// One for each type of page, whatever the metadata says.
std::vector<Series> plain_series(const std::shared_ptr<const Contents>& contents, size_t first_page = 0);
// Empty if the description is not OME-XML, or lists no planes.
std::vector<Series> ome_series(const Probe& probe, const std::shared_ptr<const Contents>& contents);
// All of a file's series as one, if they are the parts of a stack that was appended to.
std::optional<Series> appended_series(const std::vector<Series>& all);

// tifffile writes {"shape": [2, 3, 4], ...}, and once wrote shape=(2,3,4). This gives what is between the brackets.
std::optional<std::string_view> recorded_shape(std::string_view description);

// The stored values. It adds the shape, dtype and way of access to `info`.
std::unique_ptr<Volume> make_series_volume(Storage& storage, const std::string& name, const Series& series,
                                           ArrayInfo info);

}  // namespace patchfeed::tif
