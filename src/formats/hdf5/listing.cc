#include "formats/hdf5/listing.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/hdf5/metadata.h"

namespace patchfeed::hdf5 {
namespace {

// Links that fork and join again make more paths than there are objects.
constexpr int64_t kMaxLinks = int64_t{1} << 22;
constexpr size_t kMaxDepth = 64;
// A name and a path, each in a vector that grows.
constexpr int64_t kBytesForALink = 160;

bool is_array(const Id& dataset) {
  const int rank = H5Sget_simple_extent_ndims(Id(H5Dget_space(dataset.get())).get());
  return rank >= 1 && rank <= kMaxRank && element_type_of(Id(H5Dget_type(dataset.get())).get()) &&
         text_attribute(dataset.get(), ".", "CLASS") != "DIMENSION_SCALE";
}

class Walk {
 public:
  Walk(Session& session, const std::string& name) : session_(session), name_(name) {}

  void visit_group(hid_t group, const std::string& path) {
    H5G_stat_t status{};
    session_.check(H5Gget_objinfo(group, ".", true, &status));
    const Identity identity{status.fileno[0], status.fileno[1], status.objno[0], status.objno[1]};
    if (std::ranges::count(ancestors_, identity) > 0) return;
    ancestors_.push_back(identity);
    std::vector<std::string> links;
    H5G_info_t about{};
    session_.check(H5Gget_info(group, &about));
    session_.add_memory(static_cast<int64_t>(std::min<hsize_t>(about.nlinks, kMaxLinks)) * kBytesForALink);
    const auto collect = [](hid_t /*group*/, const char* link, const H5L_info_t* /*info*/, void* list) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(link);
      return 0;
    };
    session_.check(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &links));
    if ((links_seen_ += std::ssize(links)) > kMaxLinks || ancestors_.size() > kMaxDepth) {
      fail(ErrorCode::kData, "{}: has more than {} links, or groups more than {} deep; name the array as FILE:/inner",
           name_, kMaxLinks, kMaxDepth);
    }
    for (const std::string& link : links) {
      if (link == "#refs#" || link == "#subsystem#") continue;
      if (link.starts_with("Histogram") && path.starts_with("/DataSet/ResolutionLevel ")) continue;
      session_.in_passing([&] { visit_link(group, link, fmt::format("{}/{}", path, link)); });
    }
    ancestors_.pop_back();
  }

  Listing listing;

 private:
  using Identity = std::array<unsigned long, 4>;

  void visit_link(hid_t group, const std::string& link, const std::string& path) {
    session_.add_memory(std::ssize(path));
    const Id object = session_.open_object(group, link);
    session_.check_sources_were_read({});
    session_.forget_files();
    if (!object) return listing.broken_links.push_back(path);
    const H5I_type_t type = H5Iget_type(object.get());
    if (type == H5I_GROUP) visit_group(object.get(), path);
    if (type == H5I_DATASET && is_array(object)) listing.arrays.push_back(path);
  }

  Session& session_;
  const std::string& name_;
  std::vector<Identity> ancestors_;
  int64_t links_seen_ = 0;
};

}  // namespace

Listing list_datasets(Session& session, const Id& file, const std::string& name) {
  Walk walk(session, name);
  walk.visit_group(file.get(), "");
  session.rethrow_fault();
  std::ranges::sort(walk.listing.arrays);
  return std::move(walk.listing);
}

}  // namespace patchfeed::hdf5
