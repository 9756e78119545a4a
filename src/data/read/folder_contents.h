// Which files of a folder, here or on the hub, are its data.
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

// Splits are told apart by their names, as in Hugging Face's datasets. `card` is the folder's
// README.md, or empty. Says on standard error what it leaves out, and may return nothing.
std::vector<std::string> data_files_among(std::span<const ListedFile> files, std::string_view card,
                                          Purpose purpose, std::string_view folder);

}  // namespace grappe
