// Reads in blocks of 1 MiB, and carries an incomplete line over to the next block.
#include "observe/lines.h"

#include "base/error.h"

namespace grappe {

void read_lines(const File& file, int64_t begin, int64_t end,
                const std::function<void(std::string_view, int64_t)>& visit) {
  constexpr int64_t kBlockBytes = 1 << 20;
  std::string text;  // what has been read from `begin` on
  while (begin + std::ssize(text) < end) {
    const int64_t at = begin + std::ssize(text);
    try {
      text += file.read_text_at(at, std::min(kBlockBytes, end - at));
    } catch (const InputError&) {
      return;
    }
    size_t used = 0;
    while (true) {
      const size_t newline = text.find('\n', used);
      if (newline == std::string::npos) break;
      visit(std::string_view(text).substr(used, newline - used),
            begin + static_cast<int64_t>(newline) + 1);
      used = newline + 1;
    }
    text.erase(0, used);
    begin += static_cast<int64_t>(used);
  }
}

}  // namespace grappe
