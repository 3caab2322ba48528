#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/volume.h"
#include "store/roots.h"

// A source's path is a pattern: text with keys such as {id}, and stars. docs/layouts.md has the rules.
namespace patchfeed {

inline constexpr std::string_view kIdKey = "id";
// It stands for each of a source's classes in turn, so it tells no subjects apart.
inline constexpr std::string_view kClassKey = "class";

// A run of plain text, a key or a star. It borrows from the pattern.
struct PatternPiece {
  enum class Kind { kText, kKey, kStar };

  Kind kind = Kind::kText;
  std::string_view text;  // of a key, its name
};
std::vector<PatternPiece> pieces_of(std::string_view pattern);

// Whether it has {id} or another key that tells subjects apart.
bool has_id(const std::string& pattern);
// Those keys, each once, in the order that they come.
std::vector<std::string> keys_in(std::string_view pattern);
bool has_star(std::string_view pattern);
bool has_class(std::string_view pattern);
std::string with_class(std::string_view pattern, std::string_view name);

// What fills a subject's patterns besides its name, packed into a string that is empty where {id} does it all.
// Catalogs store the string.
class PathKeys {
 public:
  void set(std::string_view key, std::string_view value);
  // What each star of `pattern` stands for.
  void set_stars(std::string_view pattern, const std::vector<std::string>& values);
  // The subject has no array for `pattern`. It needs a model too, which is another subject's array.
  void set_absent(std::string_view pattern);
  void set_model(std::string_view pattern, const ArrayName& model);
  void add(std::string_view packed) { packed_ += packed; }

  [[nodiscard]] const std::string& packed() const { return packed_; }

 private:
  std::string packed_;
};
std::optional<std::string_view> value_of_key(std::string_view packed, std::string_view key);
// Whether they need a model.
bool has_absent(std::string_view packed);

struct Located {
  ArrayName name;          // {class} stays in it
  bool is_absent = false;  // and the name is that of another subject's array
};
// The array that `pattern` names for the subject `id`, which has these packed keys. What they do not fill stays.
Located locate(const Roots& roots, const std::string& pattern, const std::string& id, std::string_view keys);

}  // namespace patchfeed
