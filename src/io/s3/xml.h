// Reads and writes the little XML that S3 speaks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace grappe {

// The texts of all elements at that path below the root, such as "Contents/Key", in order. There
// are none if `xml` is not well formed.
std::vector<std::string> xml_texts(std::string_view xml, std::string_view path);
// The first of them, or "".
std::string xml_text(std::string_view xml, std::string_view path);

std::string xml_element(std::string_view name, std::string_view text);

}  // namespace grappe
