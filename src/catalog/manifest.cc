#include "catalog/manifest.h"

#include <algorithm>
#include <filesystem>
#include <limits>

#include "base/error.h"
#include "catalog/name_list.h"
#include "formats/text_fields.h"
#include "formats/volume.h"

namespace patchfeed {
namespace {

// The file's name without its extension, and perhaps with its folders before it.
std::string id_of_path(const std::string& cell, bool with_folders) {
  const ArrayName name = ArrayName::parse(cell);
  std::filesystem::path path = name.file;
  if (!path.has_filename()) path = path.parent_path();
  if (path.extension() == ".gz") path.replace_extension();
  // A folder of slices may be named by a UID, whose last number is no extension.
  const std::string extension = path.extension();
  if (extension.find_first_not_of(".0123456789") != std::string::npos) path.replace_extension();
  if (!with_folders) return path.filename();
  std::string id;
  const std::string whole = path.native() + name.inner;
  for (const std::string_view word : words(whole, "/:")) {
    if (word != "." && word != "..") id.append(id.empty() ? "" : "_").append(word);
  }
  return id;
}

}  // namespace

Manifest::Manifest(Storage& storage, const std::string& path, const std::vector<std::string>& path_keys,
                   Heartbeat heartbeat)
    : file_(storage.files.open(storage.roots.expand(path))), heartbeat_(heartbeat) {
  if (is_datalist(*file_)) {
    list_ = read_datalist(*file_, storage.budget);
    header_ = list_.header;
    id_column_ = std::ranges::find(header_, "id", plain_name) - header_.begin();
    if (id_column_ < header_.size()) return;
    const auto is_image = [](const std::string& name) { return name == "image" || name == "image_0"; };
    const auto image = std::ranges::find_if(header_, is_image);
    name_after_files(image == header_.end() ? 0 : image - header_.begin(), storage.budget);
    return;
  }
  rewind();
  header_ = csv_->header();
  id_column_ = csv_->id_column();
  if (csv_->names_id() || std::ranges::count(path_keys, plain_name(header_[id_column_]), plain_name) == 0) return;
  name_after_files(id_column_, storage.budget);
}

void Manifest::name_after_files(size_t column, Budget& budget) {
  NameList ids(budget, file_->name());
  while (next()) {
    heartbeat_();
    const uint64_t hash = Digest().add(text(column)).low();
    ids.add(id_of_path(text(column), false), {reinterpret_cast<const char*>(&hash), sizeof hash});
  }
  ids.sort();
  for (int64_t i = 1; i < ids.size() && !ids_have_folders_; ++i) {
    ids_have_folders_ = ids.name(i) == ids.name(i - 1) && ids.payload(i) != ids.payload(i - 1);
  }
  rewind();
  named_after_ = column;
  id_column_ = header_.size();
  header_.emplace_back("id");
}

bool Manifest::has_column(const std::string& name) const {
  return std::ranges::count(header_, plain_name(name), plain_name) > 0;
}

size_t Manifest::column(const std::string& name, std::string_view key) const {
  const auto matches = std::ranges::count(header_, plain_name(name), plain_name);
  if (matches == 1) return std::ranges::find(header_, plain_name(name), plain_name) - header_.begin();
  fail(ErrorCode::kData, "{}: has {} column '{}', for {}; its columns are {}", file_->name(),
       matches == 0 ? "no" : "more than one", name, key, list_text(header_));
}

bool Manifest::next() {
  if (csv_ ? !csv_->next() : rows_read_ == list_.rows.size()) return false;
  ++rows_read_;
  if (named_after_) id_ = id_of_path(text(*named_after_), ids_have_folders_);
  if (named_after_ && id_.empty()) fail(ErrorCode::kData, "{}: has no {}; fill it in", where(), header_[*named_after_]);
  return true;
}

void Manifest::rewind() {
  rows_read_ = 0;
  if (list_.rows.empty()) csv_.emplace(file_, heartbeat_);
}

const std::string& Manifest::text(size_t column) const {
  static const std::string kBlank;
  if (named_after_ && column == id_column_) return id_;
  if (csv_) return csv_->text(column);
  const std::vector<std::string>& row = list_.rows[rows_read_ - 1];
  return column < row.size() ? row[column] : kBlank;
}

double Manifest::number(size_t column) {
  if (csv_ && column < csv_->header().size()) return csv_->number(column);
  if (is_missing(column)) return std::numeric_limits<double>::quiet_NaN();
  const std::string& cell = text(column);
  if (cell == "true" || cell == "false") return cell == "true" ? 1 : 0;
  if (const std::optional<double> value = parse_number<double>(cell)) return *value;
  fail(ErrorCode::kData, "{}: {} is '{}', not a number; write it plainly", where(), header_[column], cell);
}

std::string Manifest::where() const {
  return csv_ ? csv_->where() : fmt::format("{}, entry {}", file_->name(), rows_read_);
}

}  // namespace patchfeed
