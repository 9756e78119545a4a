// Expat does the parsing.
#include "io/s3/xml.h"

#include <expat.h>
#include <fmt/core.h>

#include <memory>

#include "base/text.h"

namespace grappe {
namespace {

struct Search {
  std::string wanted;
  std::string path{};  // of the open element, as "/Contents/Key"
  int depth = 0;
  std::vector<std::string> texts{};
};

void begin_element(void* context, const char* name, const char** /*attributes*/) {
  Search& search = *static_cast<Search*>(context);
  if (search.depth++ > 0) search.path += fmt::format("/{}", name);
  if (search.path == search.wanted) search.texts.emplace_back();
}

void end_element(void* context, const char* /*name*/) {
  Search& search = *static_cast<Search*>(context);
  if (--search.depth > 0) search.path.resize(search.path.rfind('/'));
}

void add_text(void* context, const char* text, int size) {
  Search& search = *static_cast<Search*>(context);
  if (search.path == search.wanted) search.texts.back().append(text, size);
}

}  // namespace

std::vector<std::string> xml_texts(std::string_view xml, std::string_view path) {
  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(
      XML_ParserCreate(nullptr), XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  Search search{.wanted = fmt::format("/{}", path)};
  XML_SetUserData(parser.get(), &search);
  XML_SetElementHandler(parser.get(), begin_element, end_element);
  XML_SetCharacterDataHandler(parser.get(), add_text);
  // During a long request, a server sends white space to keep the connection open.
  xml.remove_prefix(std::min(xml.size(), xml.find('<')));
  if (XML_Parse(parser.get(), xml.data(), static_cast<int>(xml.size()), 1) != XML_STATUS_OK)
    return {};
  return std::move(search.texts);
}

std::string xml_text(std::string_view xml, std::string_view path) {
  const std::vector<std::string> texts = xml_texts(xml, path);
  return texts.empty() ? "" : texts.front();
}

std::string xml_element(std::string_view name, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", name,
                     replaced(replaced(replaced(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;"));
}

}  // namespace grappe
