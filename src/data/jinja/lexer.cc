// Applies Jinja's white space control while it scans, so the parser sees only the final text.

#include "data/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/text.h"
#include "data/jinja/strings.h"
#include "data/jinja/value.h"

namespace grappe::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool is_decimal(char byte) { return byte >= '0' && byte <= '9'; }
bool is_name_byte(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) || byte == '_';
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNotFound && !is_one_of(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
      read_text(std::min(tag, rest_.size()));
      if (tag != kNotFound) read_tag();
    }
    add(Kind::end);
    return std::move(lexemes_);
  }

 private:
  using Kind = Lexeme::Kind;

  bool is_one_of(size_t offset, std::string_view bytes) const {
    return offset < rest_.size() && bytes.find(rest_[offset]) != kNotFound;
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.size() - strip(rest_, Side::left).size()); }
  void add(Kind kind, std::string_view text = {}) {
    lexemes_.push_back({.kind = kind, .text = std::string(text), .line = line_});
  }

  // Reads the text before a tag, without the white space that the tag removes.
  void read_text(size_t size) {
    const bool begins_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = take(size);
    if (is_one_of(2, "-")) {
      text = strip(text, Side::right);
    } else if (is_one_of(1, "%#") && !is_one_of(2, "+")) {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || begins_line) && strip(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) add(Kind::text, text);
  }

  void read_tag() {
    const char kind = take(is_one_of(2, "-+") ? 3 : 2)[1];
    if (kind == '#') {
      const size_t end = rest_.find("#}");
      if (end == kNotFound) raise("line {}: a comment has no end", line_);
      take(end > 0 && is_one_of(end - 1, "-+") ? end - 1 : end);
      take_tag_end("#}");
    } else if (kind == '%' && is_lone_word(rest_, "raw")) {
      read_raw();
    } else {
      add(kind == '{' ? Kind::begin_print : Kind::begin_block);
      read_tag_contents(kind == '{' ? "}}" : "%}");
    }
  }

  static bool is_lone_word(std::string_view tag, std::string_view word) {
    tag = strip(tag, Side::left);
    if (!tag.starts_with(word)) return false;
    tag = strip(tag.substr(word.size()), Side::left);
    return tag.starts_with("%}") || tag.starts_with("-%}") || tag.starts_with("+%}");
  }

  void read_raw() {
    if (take(rest_.find("%}") + 2).ends_with("-%}")) skip_space();
    size_t end = rest_.find("{%");
    while (end != kNotFound &&
           !is_lone_word(rest_.substr(end + (is_one_of(end + 2, "-+") ? 3 : 2)), "endraw")) {
      end = rest_.find("{%", end + 1);
    }
    if (end == kNotFound) raise("line {}: 'raw' has no 'endraw'", line_);
    read_text(end);
    take(rest_.find("endraw") + 6);
    skip_space();
    take_tag_end("%}");
  }

  bool take_tag_end(std::string_view end) {
    const bool is_print = end == "}}";
    const size_t sign = is_one_of(0, is_print ? "-" : "-+") ? 1 : 0;
    if (!rest_.substr(sign).starts_with(end)) return false;
    if (take(sign + 2).starts_with('-')) {
      skip_space();
    } else if (sign == 0 && !is_print && rest_.starts_with('\n')) {
      take(1);
    }
    return true;
  }

  void read_tag_contents(std::string_view end) {
    int open_brackets = 0;
    for (skip_space(); open_brackets > 0 || !take_tag_end(end); skip_space()) {
      if (rest_.empty()) raise("line {}: a tag has no closing {}", line_, end);
      if (is_one_of(0, "\"'")) {
        read_string();
      } else if (is_decimal(rest_[0])) {
        read_number();
      } else if (is_name_byte(rest_[0])) {
        add(Kind::name, take(run_end(0, is_name_byte)));
      } else {
        open_brackets +=
            static_cast<int>(is_one_of(0, "([{")) - static_cast<int>(is_one_of(0, ")]}"));
        read_symbol();
      }
    }
    add(Kind::end_tag);
  }

  size_t run_end(size_t from, bool (*holds)(char)) const {
    while (from < rest_.size() && holds(rest_[from])) ++from;
    return from;
  }

  void read_symbol() {
    constexpr std::array<std::string_view, 6> kPairs{"//", "**", "==", "!=", "<=", ">="};
    const bool is_pair = std::ranges::count(kPairs, rest_.substr(0, 2)) > 0;
    if (!is_pair && !is_one_of(0, "+-*/%~[](){}<>=.:|,")) {
      raise("line {}: unexpected character '{}'", line_, characters_of(rest_.substr(0, 4)).front());
    }
    add(Kind::symbol, take(is_pair ? 2 : 1));
  }

  void read_number() {
    constexpr std::string_view kDigits = "0123456789";
    size_t end = run_end(0, [](char byte) { return is_decimal(byte) || byte == '_'; });
    const bool is_index = lexemes_.back().kind == Kind::symbol && lexemes_.back().text == ".";
    if (!is_index && is_one_of(end, ".") && is_one_of(end + 1, kDigits)) {
      end = run_end(end + 1, is_decimal);
    }
    const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
    if (is_one_of(end, "eE") && is_one_of(exponent, kDigits)) end = run_end(exponent, is_decimal);
    add(Kind::number, replaced(take(end), "_", ""));
  }

  void read_string() {
    const char quote = take(1)[0];
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) raise("line {}: a string has no closing quote", line_);
      if (const char byte = take(1)[0]; byte == '\\') {
        read_escape(text);
      } else {
        text += byte;
      }
    }
    take(1);
    add(Kind::string, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (is_one_of(0, kLetters)) {
      text += kMeanings[kLetters.find(take(1)[0])];
    } else if (is_one_of(0, "xuU")) {
      const size_t size = size_t{2} << std::string_view("xuU").find(take(1)[0]);
      append_code(text, size, 16);
    } else if (is_one_of(0, "01234567")) {
      append_code(text, std::min<size_t>(3, rest_.find_first_not_of("01234567")), 8);
    } else if (rest_.starts_with('\n')) {
      take(1);
    } else {
      text += '\\';
    }
  }

  void append_code(std::string& text, size_t size, int base) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (end != digits.data() + size || code > 0x10ffff || is_surrogate) {
      raise("line {}: a string has an escape that is no character", line_);
    }
    append_character(text, code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> split_template(std::string_view source) {
  std::string text = replaced(replaced(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).run();
}

}  // namespace grappe::jinja
