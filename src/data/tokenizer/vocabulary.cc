// Merges are kept in a hash table whose key is the pair of token ids.

#include "data/tokenizer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/text.h"
#include "data/tokenizer/byte_level.h"

namespace grappe {
namespace {

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

void refuse_unsupported(const Json& model, std::string_view origin) {
  if (const auto type = member_or<std::string>(model, "type", "BPE"); type != "BPE") {
    reject("{}: the tokenizer model {} is not supported, only BPE", origin, type);
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, key);
    if (value.is_null() || value == false || value == 0 || value == Json("")) continue;
    reject("{}: BPE with {} = {} is not supported. Tokenize elsewhere, and train on a .npy file",
           origin, key, to_text(value));
  }
}

}  // namespace

int32_t read_token_id(const Json& id, std::string_view origin) {
  if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) {
    reject("{}: {:.40} is not a token id from 0 to {}", origin, to_text(id), kMaxTokenId);
  }
  return id.get<int32_t>();
}

std::array<std::string, 2> read_merge(const Json& merge) {
  if (!merge.is_string()) return {merge.at(0), merge.at(1)};
  const auto& text = merge.get_ref<const std::string&>();
  const size_t space = text.find(' ');
  if (space == std::string::npos) return {};
  return {text.substr(0, space), text.substr(space + 1)};
}

int fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return -1;
  uint8_t byte = 0;
  return std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5] ? byte : -1;
}

Vocabulary::Vocabulary(const Json& model, bool is_byte_level, std::string_view origin)
    : is_byte_level_(is_byte_level),
      has_byte_fallback_(member_or(model, "byte_fallback", false)),
      fuses_unknown_(member_or(model, "fuse_unk", false)),
      ignores_merges_(member_or(model, "ignore_merges", false)) {
  refuse_unsupported(model, origin);
  if (is_byte_level_ == has_byte_fallback_) {
    reject(
        "{}: BPE needs either a ByteLevel pre-tokenizer or byte_fallback, and this has {}. "
        "Tokenize elsewhere, and train on a .npy file",
        origin, has_byte_fallback_ ? "both" : "neither");
  }
  const Json& vocabulary = model.at("vocab");
  byte_ids_.fill(-1);
  id_by_text_.reserve(vocabulary.size());
  for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>())
    add_token(token, read_token_id(id, origin));
  if (const Json& unknown = member(model, "unk_token"); unknown.is_string()) {
    unknown_id_ = member_or(vocabulary, unknown.get<std::string>(), -1);
  }
  const bool lacks_byte_tokens = std::ranges::count(byte_ids_, -1) > 0;
  if (is_byte_level_ || ignores_merges_ || lacks_byte_tokens || find(kSpaceMark) < 0)
    joins_space_mark_.set();
  read_merges(model, origin);
}

void Vocabulary::add_token(const std::string& token, int32_t id) {
  if (id >= std::ssize(bytes_by_id_)) bytes_by_id_.resize(id + 1);
  std::string& bytes = bytes_by_id_[id];
  if (is_byte_level_) {
    const std::optional<std::string> decoded = unicode_to_bytes(token);
    bytes = decoded.value_or(token);
    if (decoded) id_by_text_[bytes] = id;
    if (decoded && bytes.size() == 1) byte_ids_[static_cast<unsigned char>(bytes[0])] = id;
    return;
  }
  id_by_text_[token] = id;
  const int byte = fallback_byte(token);
  bytes = byte < 0 ? replaced(token, kSpaceMark, " ") : std::string(1, static_cast<char>(byte));
  if (byte >= 0) byte_ids_[byte] = id;
}

void Vocabulary::read_merges(const Json& model, std::string_view origin) {
  const Json& merges = model.at("merges");
  if (merges.empty()) return;
  std::unordered_map<std::string_view, int32_t> ids(model.at("vocab").size());
  for (const auto& [token, id] : model.at("vocab").get_ref<const Json::object_t&>())
    ids[token] = id;
  int32_t rank = 0;
  merges_.resize(std::bit_ceil(2 * merges.size()));
  for (const Json& merge : merges) {
    const auto id_of = [&](const std::string& token) {
      const auto found = ids.find(token);
      if (found == ids.end() || token.empty())
        reject("{}: the merge {:.80} is not of tokens in the vocabulary", origin, to_text(merge));
      return found->second;
    };
    const auto [left, right] = read_merge(merge);
    const uint64_t pair = pair_key(id_of(left), id_of(right));
    merges_[slot_of(pair)] = {.pair = pair, .merge = {.rank = rank, .id = id_of(left + right)}};
    ++rank;
    if (!right.starts_with(kSpaceMark)) continue;
    joins_space_mark_.set(static_cast<unsigned char>(left.back()));
    if (left.find("<0x") != std::string::npos) joins_space_mark_.set();
  }
}

int32_t Vocabulary::find(std::string_view text) const {
  const auto found = id_by_text_.find(text);
  return found == id_by_text_.end() ? -1 : found->second;
}

// Returns the pair's slot, or the free slot that it would take.
size_t Vocabulary::slot_of(uint64_t pair) const {
  const size_t mask = merges_.size() - 1;
  size_t slot = (pair * 0x9e3779b97f4a7c15) >> (64 - std::bit_width(mask));
  while (merges_[slot].pair != pair && merges_[slot].pair != kNoPair) slot = (slot + 1) & mask;
  return slot;
}

const Vocabulary::Merge* Vocabulary::find_merge(int32_t left, int32_t right) const {
  const MergeSlot& slot = merges_[slot_of(pair_key(left, right))];
  return slot.pair == kNoPair ? nullptr : &slot.merge;
}

// As in Hugging Face's tokenizers, what the vocabulary lacks is dropped where there is no unknown
// token.
void Vocabulary::append_smallest_tokens(std::string_view word, std::vector<int32_t>& ids) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
  bool after_unknown = false;
  while (!word.empty()) {
    const std::string_view unit = word.substr(0, is_byte_level_ ? 1 : character_size(word[0]));
    word.remove_prefix(unit.size());
    const int32_t id = is_byte_level_ ? byte_id(unit[0]) : find(unit);
    const bool is_unknown =
        id < 0 && std::ranges::any_of(unit, [&](char byte) { return byte_id(byte) < 0; });
    if (id >= 0) {
      ids.push_back(id);
    } else if (!is_unknown) {
      for (const char byte : unit) ids.push_back(byte_id(byte));
    } else if (unknown_id_ >= 0 && !(fuses_unknown_ && after_unknown)) {
      ids.push_back(unknown_id_);
    }
    after_unknown = is_unknown;
  }
}

size_t Vocabulary::separable_prefix_size(std::string_view word) const {
  if (is_byte_level_) return word.size();
  size_t at = word.find(kSpaceMark, 1);
  while (at < word.size() && joins_space_mark_[static_cast<unsigned char>(word[at - 1])])
    at = word.find(kSpaceMark, at + 1);
  return std::min(at, word.size());
}

}  // namespace grappe
