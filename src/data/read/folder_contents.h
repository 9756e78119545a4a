// Chooses which files of a folder, local or on the hub, are its training or evaluation data.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace grappe {

enum class Purpose { training, evaluation };

struct ListedFile {
  std::string name;  // relative to the folder
  int64_t bytes = 0;
};

// Splits are recognized by name, as in Hugging Face's datasets. `card` is the text of the folder's
// README.md, or empty. Reports the files that it leaves out on standard error, and may return none.
std::vector<std::string> data_files_among(std::span<const ListedFile> files, std::string_view card,
                                          Purpose purpose, std::string_view folder);

}  // namespace grappe
