#include "store/remote/xml.h"

#include <expat.h>

#include <memory>
#include <utility>
#include <vector>

namespace patchfeed::remote {

bool read_xml(std::string_view document, FunctionRef<void(std::string_view, const std::string&)> visit) {
  // Elements are visited afterwards, since no exception may cross the parser.
  struct State {
    std::string path;
    std::string text;
    std::vector<std::pair<std::string, std::string>> elements;
  } state;
  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(XML_ParserCreate(nullptr), XML_ParserFree);
  XML_SetUserData(parser.get(), &state);
  XML_SetElementHandler(
      parser.get(),
      [](void* data, const XML_Char* name, const XML_Char** /*attributes*/) {
        auto& own = *static_cast<State*>(data);
        own.path.append("/").append(name);
        own.text.clear();
      },
      [](void* data, const XML_Char* /*name*/) {
        constexpr size_t kLongestPath = 256;
        auto& own = *static_cast<State*>(data);
        if (own.path.size() <= kLongestPath) own.elements.emplace_back(own.path, std::exchange(own.text, {}));
        own.path.resize(own.path.rfind('/'));
      });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const XML_Char* text, int length) {
    static_cast<State*>(data)->text.append(text, length);
  });
  if (XML_Parse(parser.get(), document.data(), static_cast<int>(document.size()), 1) != XML_STATUS_OK) return false;
  for (const auto& [path, text] : state.elements) visit(path, text);
  return true;
}

}  // namespace patchfeed::remote
