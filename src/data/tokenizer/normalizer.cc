// Unicode normalization uses utf8proc, and skips runs of ASCII.

#include "data/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <memory>

#include "base/text.h"

namespace grappe {
namespace {

std::string in_unicode_form(std::string_view text, int form) {
  std::string out;
  // ASCII never changes, and only its last character can combine with what follows.
  const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  for (auto at = text.begin(); at != text.end();) {
    auto begin = std::find_if_not(at, text.end(), is_ascii);
    const auto end = std::find_if(begin, text.end(), is_ascii);
    if (begin != at) --begin;
    out.append(at, begin);
    utf8proc_uint8_t* mapped = nullptr;
    const utf8proc_ssize_t length =
        utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(&*begin), end - begin, &mapped,
                     static_cast<utf8proc_option_t>(UTF8PROC_STABLE | form));
    const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(mapped, std::free);
    if (length < 0) fail("cannot normalize a text: {}", utf8proc_errmsg(length));
    out.append(reinterpret_cast<const char*>(mapped), length);
    at = end;
  }
  return out;
}

}  // namespace

Normalizer::Normalizer(const Json& description, std::string_view origin) {
  if (!description.is_null()) add_steps(description, origin);
}

void Normalizer::add_steps(const Json& description, std::string_view origin) {
  constexpr size_t kMaxNormalizers = 4;  // each may lengthen the text
  constexpr size_t kMaxInsertedBytes = 8;
  const std::string type = description.at("type");
  if (type == "Sequence") {
    for (const Json& part : description.at("normalizers")) add_steps(part, origin);
    return;
  }
  Step step;
  if (type == "NFC" || type == "NFKC" || type == "NFD" || type == "NFKD") {
    step.unicode_form = (type.back() == 'C' ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                        (type[2] == 'K' ? UTF8PROC_COMPAT : 0);
  } else if (type == "Prepend") {
    step.prefix = description.at("prepend");
  } else if (type == "Replace" && description.at("pattern").contains("String")) {
    step.from = description.at("pattern").at("String");
    step.to = description.at("content");
  } else {
    reject("{}: the normalizer {}{} is not supported. Tokenize elsewhere, and train on a .npy file",
           origin, type, type == "Replace" ? " with a regular expression" : "");
  }
  if (steps_.size() == kMaxNormalizers || step.prefix.size() + step.to.size() > kMaxInsertedBytes) {
    reject("{}: over {} normalizers, or one that inserts over {} bytes", origin, kMaxNormalizers,
           kMaxInsertedBytes);
  }
  steps_.push_back(std::move(step));
}

std::string_view Normalizer::apply(std::string_view text, bool is_continuation,
                                   std::string& storage) const {
  for (const Step& step : steps_) {
    if (text.empty()) break;
    if (step.unicode_form != 0) {
      storage = in_unicode_form(text, step.unicode_form);
      text = storage;
    }
    if (!step.prefix.empty() && !is_continuation) {
      storage = std::string(step.prefix).append(text);
      text = storage;
    }
    if (!step.from.empty()) {
      storage = replaced(text, step.from, step.to);
      text = storage;
    }
  }
  return text;
}

}  // namespace grappe
