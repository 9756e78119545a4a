// Derives the marks of a pre-tokenized record from its labels, masks, positions and lengths.

#include "data/marked_ids.h"

#include <algorithm>
#include <map>
#include <optional>

#include "data/chat/messages.h"

namespace grappe {
namespace {

using Numbers = std::vector<int64_t>;

// A CSV or TSV cell holds the list as JSON text.
std::optional<Numbers> numbers_in(const Record& record, std::string_view field, JsonParser& json) {
  if (const auto found = record.number_lists.find(field); found != record.number_lists.end())
    return found->second;
  if (!record.has(field)) return std::nullopt;
  const jinja::Value& given = *record.find(field);
  const jinja::Value list = nested_value(given, field, json);
  if (given.is<jinja::String>() && list.is_missing()) return std::nullopt;
  if (!list.list()) reject_record("{} must be a list of whole numbers", field);
  Numbers numbers;
  for (const jinja::Value& item : list.list()->items) {
    const auto number = item.is_number() ? as_whole_number(item.number()) : std::nullopt;
    if (!number) reject_record("{} must be a list of whole numbers", field);
    numbers.push_back(*number);
  }
  return numbers;
}

class IdRecord {
 public:
  IdRecord(const Record& record, JsonParser& json)
      : ids_(numbers_in(record, "input_ids", json).value_or(Numbers())) {
    const auto per_token = [&](std::string_view field) {
      std::optional<Numbers> numbers = numbers_in(record, field, json);
      if (numbers && numbers->size() != ids_.size())
        reject_record("it has {} input_ids and {} {}", ids_.size(), numbers->size(), field);
      return numbers.value_or(Numbers());
    };
    labels_ = per_token("labels");
    attention_ = per_token("attention_mask");
    positions_ = per_token("position_ids");
    loss_mask_.assign(ids_.size(), true);
    for (const std::string_view field : kLossMasks) apply_mask(per_token(field), field);
    if (const auto lengths = numbers_in(record, "seq_lengths", json)) find_starts(*lengths);
  }

  std::vector<std::vector<int32_t>> documents(int64_t vocabulary) const {
    std::vector<std::vector<int32_t>> all(1);
    for (size_t i = 0; i < ids_.size(); ++i) {
      check(i, vocabulary);
      if (i > 0 && starts_document(i) && !all.back().empty()) all.emplace_back();
      if (!attention_.empty() && attention_[i] == 0) continue;
      const bool is_target = loss_mask_[i] && (labels_.empty() || labels_[i] != kUntrainedLabel);
      all.back().push_back(static_cast<int32_t>(ids_[i]) | (is_target ? kTrainedMark : 0));
    }
    return all;
  }

 private:
  void apply_mask(const Numbers& mask, std::string_view field) {
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] != 0 && mask[i] != 1)
        reject_record("{}[{}] is {}, and must be 0 or 1", field, i, mask[i]);
      if (mask[i] == 0) loss_mask_[i] = false;
    }
  }

  void find_starts(const Numbers& lengths) {
    int64_t end = 0;
    for (const int64_t length : lengths) {
      if (length < 0 || length > std::ssize(ids_) - end)
        reject_record("its seq_lengths add up to more than its {} input_ids", ids_.size());
      end += length;
      starts_.push_back(end);
    }
    const auto is_padding = [](int64_t attention) { return attention == 0; };
    const bool rest_is_padding =
        !attention_.empty() && std::all_of(attention_.begin() + end, attention_.end(), is_padding);
    if (end < std::ssize(ids_) && !rest_is_padding)
      reject_record("its seq_lengths add up to {}, and it has {} input_ids", end, ids_.size());
  }

  // Packing tools show a boundary in one of three ways: they give seq_lengths, restart
  // position_ids, or number the documents in attention_mask.
  bool starts_document(size_t i) const {
    if (std::ranges::binary_search(starts_, static_cast<int64_t>(i))) return true;
    const bool are_attended = attention_.empty() || (attention_[i] != 0 && attention_[i - 1] != 0);
    const bool position_restarts = !positions_.empty() && (positions_[i] == 0 || are_attended) &&
                                   positions_[i] <= positions_[i - 1];
    if (position_restarts) return true;
    return !attention_.empty() && attention_[i] != attention_[i - 1] &&
           std::max(attention_[i], attention_[i - 1]) > 1;
  }

  void check(size_t i, int64_t vocabulary) const {
    if (ids_[i] < 0 || ids_[i] >= std::min<int64_t>(vocabulary, kTrainedMark)) {
      reject_record("the token id {} is outside the model's vocabulary (vocab_size = {})", ids_[i],
                    vocabulary);
    }
    if (!labels_.empty() && labels_[i] != ids_[i] && labels_[i] != kUntrainedLabel) {
      reject_record(
          "labels[{}] is {}, and must be -100 or the id at the same position, {}. Grappe shifts "
          "them",
          i, labels_[i], ids_[i]);
    }
  }

  Numbers ids_;
  Numbers labels_;  // this and the next two are empty if the record lacks them
  Numbers attention_;
  Numbers positions_;
  Numbers starts_;
  std::vector<bool> loss_mask_;
};

}  // namespace

std::vector<std::vector<int32_t>> marked_documents(const Record& record, int64_t vocabulary,
                                                   JsonParser& json) {
  return IdRecord(record, json).documents(vocabulary);
}

}  // namespace grappe
