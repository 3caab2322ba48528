#include <fstream>

#include "base/error.h"
#include "client/spec_impl.h"
#include "spec/spec_yaml.h"

namespace patchfeed {

namespace fs = std::filesystem;

Spec Spec::from_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxSpecBytes + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) {
    fail(ErrorCode::kSpec, "{}: cannot read the spec: {}; check the path", path.string(), errno_text());
  }
  text.resize(file.gcount());
  return Spec(
      std::make_shared<Impl>(Impl{parse_spec(text, path, fs::weakly_canonical(fs::absolute(path).parent_path()))}));
}

Spec detail::with_geometry(const Spec& spec, const std::vector<std::string>& fields) {
  auto changed = std::make_shared<Spec::Impl>(*spec.impl_);
  const auto change = [&](v1::StreamSpec& message) {
    for (const std::string& name : fields) {
      if (message.fields().count(name) > 0) message.mutable_fields()->at(name).set_geometry(true);
    }
  };
  change(changed->message);
  for (auto& [name, part] : *changed->message.mutable_parts()) change(part);
  return Spec(std::move(changed));
}

Spec Spec::from_string(const std::string& text, const fs::path& folder) {
  return Spec(std::make_shared<Impl>(
      Impl{parse_spec(text, "spec", fs::weakly_canonical(fs::absolute(folder.empty() ? "." : folder)))}));
}

}  // namespace patchfeed
