#include "catalog/path_search.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/url.h"
#include "catalog/name_list.h"
#include "catalog/problem.h"
#include "formats/dicom/dicom.h"
#include "formats/formats.h"

namespace patchfeed {
namespace {

using Kind = PatternPiece::Kind;
using PieceSpan = std::span<const PatternPiece>;

constexpr int64_t kLooksAtOnce = 256;

// Matches text to pieces. A key stands for at least one character and a star for any number, but neither for a '/'.
// Where there is a choice, the earlier one takes the more.
class Matcher {
 public:
  Matcher(const SourceSpec& source, PathMatch& match) : source_(source), match_(match) {}

  // On success it has added to the match.
  bool run(PieceSpan pieces, std::string_view text) {
    if (pieces.empty()) return text.empty();
    const PatternPiece& piece = pieces.front();
    const std::string* const known = piece.kind == Kind::kKey ? match_.value(piece.text) : nullptr;
    if (piece.kind == Kind::kText || known != nullptr) {
      const std::string_view wanted = known != nullptr ? *known : piece.text;
      return text.starts_with(wanted) && run(pieces.subspan(1), text.substr(wanted.size()));
    }
    const size_t least = piece.kind == Kind::kKey ? 1 : 0;
    const PieceSpan rest = pieces.subspan(1);
    for (size_t length = std::min(text.find('/'), text.size()) + 1; length-- > least;) {
      if (++steps_ > kMostSteps) {
        fail(ErrorCode::kSpec, "sources.{}.path: has too many keys and stars in one name; write more of it out",
             source_.name);
      }
      const std::string_view after = text.substr(length);
      if (rest.empty() ? !after.empty() : rest[0].kind == Kind::kText && !after.starts_with(rest[0].text)) continue;
      if (run_with(piece, text.substr(0, length), rest, after)) return true;
    }
    return false;
  }

 private:
  static constexpr int64_t kMostSteps = 1'000'000;

  bool run_with(const PatternPiece& piece, std::string_view value, PieceSpan rest, std::string_view after) {
    if (piece.kind == Kind::kStar) {
      match_.stars.emplace_back(value);
      if (run(rest, after)) return true;
      match_.stars.pop_back();
      return false;
    }
    if (piece.text == kClassKey && !source_.classes.contains(std::string(value))) return false;
    match_.keys.emplace_back(piece.text, value);
    if (run(rest, after)) return true;
    match_.keys.pop_back();
    return false;
  }

  const SourceSpec& source_;
  PathMatch& match_;
  int64_t steps_ = 0;
};

// Whether only a listing can fill it. {class} can be tried out instead.
bool is_open(PieceSpan pieces, const PathMatch& match) {
  return std::ranges::any_of(pieces, [&](const PatternPiece& piece) {
    return piece.kind == Kind::kStar ||
           (piece.kind == Kind::kKey && piece.text != kClassKey && match.value(piece.text) == nullptr);
  });
}

std::string filled(PieceSpan pieces, const PathMatch& match) {
  std::string text;
  for (const PatternPiece& piece : pieces) {
    const std::string* const value = piece.kind == Kind::kKey ? match.value(piece.text) : nullptr;
    text += value != nullptr ? *value : piece.kind == Kind::kKey ? "{class}" : piece.text;
  }
  return text;
}

size_t text_length(PieceSpan pieces) {
  size_t length = 0;
  for (const PatternPiece& piece : pieces) length += piece.kind == Kind::kText ? piece.text.size() : 0;
  return length;
}

// Nothing if we may not look at it.
std::optional<FileTable::Entry> try_look(Storage& storage, const std::string& path) {
  std::optional<FileTable::Entry> entry;
  attempt(
      {}, [](const Problem&) {}, [&] { entry = storage.files.look_at(path); });
  return entry;
}

// `unsure` is the answer for a file that cannot be read.
bool holds(Storage& storage, const ArrayName& name, bool unsure) {
  const auto succeeds = [](FunctionRef<void()> step) {
    return attempt(
        {}, [](const Problem&) {}, step);
  };
  if (succeeds([&] { open_volume(storage, name); })) return true;
  bool is_dicom = false;
  succeeds([&] { is_dicom = storage.files.look_at(name.file).is_folder() && holds_dicom(storage, name.file); });
  if (is_dicom) return may_hold_series(storage, name);
  std::vector<std::string> inners;
  std::vector<std::string> broken_links;
  if (!succeeds([&] { inners = list_arrays(storage, name.file, &broken_links); })) return unsure;
  // It may be there, and damaged.
  const auto is_on_the_way = [&](const std::string& inner) {
    return !inner.empty() && ((inner + "/").starts_with(name.inner + "/") || name.inner.starts_with(inner + "/"));
  };
  return std::ranges::any_of(inners, is_on_the_way) || std::ranges::any_of(broken_links, is_on_the_way);
}

}  // namespace

const std::string* PathMatch::value(std::string_view key) const {
  const auto found = std::ranges::find(keys, key, &decltype(keys)::value_type::first);
  return found == keys.end() ? nullptr : &found->second;
}

struct PathSearch::Walk {
  const PathSearch& search;
  Heartbeat heartbeat;
  FunctionRef<void(const PathMatch&)> visit;
  PathMatch match;

  // `path` has the components before `next`, and `entry` is as much of it as a listing has shown.
  void from(size_t next, std::string path, const std::string& entry) {
    const std::span rest = std::span(search.components_).subspan(next);
    if (rest.empty()) return arrive(path, entry);
    if (next > 0) path += '/';
    const std::string plain = is_open(rest[0], match) ? "" : filled(rest[0], match);
    const bool lists_later = std::ranges::any_of(rest, [&](const Pieces& one) { return is_open(one, match); });
    if (!is_open(rest[0], match) && !(has_class(plain) && lists_later)) return from(next + 1, path + plain, entry);
    if (!entry.empty() && !search.storage_.files.look_at(path).is_folder()) return;
    const auto enter = [&](std::string_view name) {
      with_match(rest[0], name, [&] { from(next + 1, path + std::string(name), path + std::string(name)); });
    };
    // Each look at a URL takes a round trip, so those wait until they can go side by side.
    const bool defers = is_url(path) && rest.size() > 1;
    NameList deferred(search.storage_.budget, path);
    search.storage_.files.list(path, [&](std::string_view name) {
      heartbeat();
      // As in a shell's glob; macOS leaves a "._" twin beside every file.
      if (name.starts_with('.') && !rest[0][0].text.starts_with('.')) return;
      defers ? deferred.add(name) : enter(name);
    });
    for (int64_t i = 0; i < deferred.size(); ++i) {
      if (i % kLooksAtOnce == 0) look_ahead(path, rest, deferred, i);
      heartbeat();
      enter(deferred.name(i));
    }
  }

  // At the files that a run of the folder's names lead to, where no further listing is needed.
  void look_ahead(const std::string& folder, std::span<const Pieces> rest, const NameList& names, int64_t first) {
    std::vector<std::string> files;
    for (int64_t i = first; i < std::min(first + kLooksAtOnce, names.size()); ++i) {
      with_match(rest[0], names.name(i), [&] {
        std::string file = folder + std::string(names.name(i));
        for (const Pieces& component : rest.subspan(1)) {
          if (is_open(component, match)) return;
          file += "/" + filled(component, match);
        }
        files.push_back(search.source_.classes.empty() ? file
                                                       : with_class(file, search.source_.classes.begin()->first));
      });
    }
    search.storage_.files.look_ahead(files);
  }

  void with_match(PieceSpan pieces, std::string_view text, FunctionRef<void()> go_on) {
    const size_t keys = match.keys.size();
    const size_t stars = match.stars.size();
    if (Matcher(search.source_, match).run(pieces, text)) go_on();
    match.keys.resize(keys);
    match.stars.resize(stars);
  }

  void arrive(const std::string& file, const std::string& entry) {
    const bool lists_arrays = is_open(search.inner_, match);
    const ArrayName name{file, lists_arrays ? "" : filled(search.inner_, match)};
    const bool is_known = file == entry && (name.inner.empty() || !search.source_.is_optional);
    if (!entry.empty() && !is_known && !may_be_present(search.storage_, search.source_, name)) {
      // A folder that is a dangling link counts too.
      const std::optional<FileTable::Entry> folder = try_look(search.storage_, entry);
      if (folder && !folder->is_absent()) return;
    }
    if (!lists_arrays) {
      // Under "*.h5", a file that does not read is a damaged container. Under "*" it may be anything.
      const auto is_container = [&] {
        return search.file_.back().kind == Kind::kText && search.file_.back().text.find('.') != std::string::npos;
      };
      if (!search.picks_by_inner_ || has_class(name.text()) || holds(search.storage_, name, is_container()))
        visit(match);
      return;
    }
    std::vector<std::string> broken_links;
    for (const std::string& inner : list_arrays(search.storage_, file, &broken_links)) {
      with_match(search.inner_, inner, [&] { visit(match); });
    }
    const std::string_view pattern = search.pattern_.inner;
    for (const std::string& link : broken_links) {
      for (size_t end = pattern.size(); end != 0; end = pattern.rfind('/', end - 1)) {
        with_match(pieces_of(pattern.substr(0, end)), link, [&] {
          if (!is_open(pieces_of(pattern.substr(end)), match)) visit(match);
        });
      }
    }
  }
};

PathSearch::PathSearch(Storage& storage, const SourceSpec& source, const std::string& pattern)
    : storage_(storage),
      source_(source),
      pattern_(ArrayName::parse(pattern)),
      inner_(pieces_of(pattern_.inner)),
      picks_by_inner_(has_star(pattern_.file) && !inner_.empty()) {
  const std::string_view file = pattern_.file;
  const Pieces all = pieces_of(file);
  const std::string_view plain = all.front().kind == Kind::kText ? all.front().text : "";
  const size_t head = plain.size() == file.size() ? file.size() : plain.rfind('/') + 1;
  if (is_url(file) && head <= Url(file).scheme.size()) {
    fail(ErrorCode::kSpec, "sources.{}.path: has a key or a star in its host or bucket; write that out", source.name);
  }
  head_ = storage.roots.expand(std::string(file.substr(0, head)));
  if (head < file.size() && !head_.ends_with('/')) head_ += '/';
  for (size_t start = head; start < file.size();) {
    const size_t end = std::min(file.find('/', start), file.size());
    if (end > start) components_.push_back(pieces_of(file.substr(start, end - start)));
    start = end + 1;
  }
  file_ = pieces_of(file.substr(head));
  file_.insert(file_.begin(), {Kind::kText, head_});
  whole_ = file_;
  if (!inner_.empty()) whole_.push_back({Kind::kText, ":"});
  whole_.insert(whole_.end(), inner_.begin(), inner_.end());
}

void PathSearch::for_each(Heartbeat heartbeat, FunctionRef<void(const PathMatch&)> visit) const {
  Walk{*this, heartbeat, visit, {}}.from(0, head_, "");
}

// Where a pattern tells subjects apart by their files, another's array in such a file makes it the other's.
const PathSearch::Pieces& PathSearch::pieces_like(const PathSearch& other) const {
  return other.components_.empty() ? whole_ : file_;
}

bool PathSearch::outranks(const PathSearch& other) const {
  return !other.picks_by_inner_ && is_open(pieces_like(other), {}) &&
         text_length(pieces_like(other)) > text_length(other.pieces_like(other));
}

bool PathSearch::matches(const ArrayName& name, const PathSearch& other) const {
  PathMatch match;
  return Matcher(source_, match).run(pieces_like(other), other.components_.empty() ? name.text() : name.file);
}

bool PathSearch::takes(const ArrayName& name) const {
  PathMatch match;
  const bool by_file = name.inner.empty() || inner_.empty() || picks_by_inner_;
  return Matcher(source_, match).run(by_file ? file_ : whole_, by_file ? name.file : name.text());
}

std::optional<std::vector<std::string>> only_match(Storage& storage, const SourceSpec& source,
                                                   const std::string& pattern, Heartbeat heartbeat) {
  const std::string folder = pattern.substr(0, pattern.rfind('/', pattern.find('*')) + 1);
  if (has_star(ArrayName::parse(pattern).file) && !has_class(folder) &&
      !storage.files.look_at(storage.roots.expand(folder)).is_folder()) {
    return std::nullopt;
  }
  const auto name_with = [&](const std::vector<std::string>& stars) {
    PathKeys keys;
    keys.set_stars(pattern, stars);
    return locate(storage.roots, pattern, "", keys.packed()).name.text();
  };
  std::optional<std::vector<std::string>> found;
  PathSearch(storage, source, pattern).for_each(heartbeat, [&](const PathMatch& match) {
    if (found && *found != match.stars) fail_several_matches(source, name_with(*found), name_with(match.stars));
    found = match.stars;
  });
  return found;
}

void fail_several_matches(const SourceSpec& source, const std::string& one, const std::string& other) {
  fail(ErrorCode::kData,
       "{} and {}: sources.{}.path matches both for one subject; narrow it, or make each a subject with a key such as "
       "{{scan}} in place of the *",
       std::min(one, other), std::max(one, other), source.name);
}

bool may_be_present(Storage& storage, const SourceSpec& source, const ArrayName& name) {
  const auto is_there = [&](const ArrayName& one) {
    const std::optional<FileTable::Entry> found = try_look(storage, one.file);
    if (!found || found->is_dangling_link) return true;
    return !found->is_absent() && (one.inner.empty() || !source.is_optional || holds(storage, one, true));
  };
  if (source.classes.empty() || !has_class(name.text())) return is_there(name);
  return std::ranges::any_of(source.classes, [&](const auto& one) {
    return is_there({with_class(name.file, one.first), with_class(name.inner, one.first)});
  });
}

}  // namespace patchfeed
