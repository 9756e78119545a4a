// Packing is first-fit over the last kOpenSamples samples, in one pass over the stream.

#include "data/packed_records.h"

#include <algorithm>

#include "base/token.h"

namespace grappe {

PackedRecords::PackedRecords(std::shared_ptr<const TokenStream> stream, int64_t seq_len,
                             bool skips_overlong, bool has_pairs,
                             const std::function<bool(int64_t)>& includes)
    : stream_(std::move(stream)),
      seq_len_(seq_len),
      skips_overlong_(skips_overlong),
      has_pairs_(has_pairs) {
  std::vector<int32_t> block;
  std::vector<int32_t> record;
  int64_t at = 0;
  const auto end_record = [&] {
    const int64_t begin = at - std::ssize(record);
    if (!record.empty() && includes(begin)) add(fit(begin, record));
    record.clear();
  };
  while (at < stream_->size()) {
    block.resize(std::min<int64_t>(65536, stream_->size() - at));
    stream_->read(at, block);
    for (const int32_t id : block) {
      if ((id & kFirstMark) != 0) end_record();
      record.push_back(id);
      ++at;
    }
  }
  end_record();
}

PackedRecords::Fitted PackedRecords::fit(int64_t begin, std::span<const int32_t> record) {
  // Nothing after the last target has any effect.
  while (!record.empty() && !is_trained(record.back())) record = record.first(record.size() - 1);
  report_.longest = std::max(report_.longest, std::ssize(record));
  const bool is_overlong = std::ssize(record) > seq_len_ + 1;
  if (is_overlong) record = record.first(seq_len_ + 1);
  return {.piece = {begin, std::ssize(record) - 1},
          .targets = std::ranges::count_if(record, is_trained),
          .is_truncated = is_overlong};
}

// The records of a pair are kept or left out together. This also counts them in the report.
bool PackedRecords::keeps(std::span<const Fitted> records) {
  const bool is_truncated = std::ranges::any_of(records, &Fitted::is_truncated);
  if (std::ranges::count(records, 0, &Fitted::targets) > 0 || (is_truncated && skips_overlong_)) {
    ++report_.overlong_skipped;
    return false;
  }
  ++report_.packed;
  report_.truncated += is_truncated ? 1 : 0;
  for (const Fitted& record : records) {
    report_.targets += record.targets;
    report_.positions += record.piece.length;
  }
  return true;
}

void PackedRecords::add(const Fitted& record) {
  if (!has_pairs_) {
    if (keeps({&record, 1})) pack(record.piece.begin, record.piece.length);
    return;
  }
  if (!chosen_) {
    chosen_ = record;
    return;
  }
  std::array pair = {*chosen_, record};
  chosen_.reset();
  if (!keeps(pair)) return;
  first_pieces_.push_back(std::ssize(pieces_));
  pair[0].piece.next = std::ssize(pieces_) + 1;
  for (const Fitted& each : pair) pieces_.push_back(each.piece);
}

// Puts the record in the oldest open sample that has room, or else starts a new sample.
void PackedRecords::pack(int64_t begin, int64_t length) {
  const int64_t piece = std::ssize(pieces_);
  pieces_.push_back({begin, length});
  const auto sample =
      std::ranges::find_if(open_, [&](const OpenSample& open) { return open.room >= length; });
  if (sample != open_.end()) {
    pieces_[sample->last_piece].next = piece;
    *sample = {sample->room - length, piece};
    return;
  }
  if (open_.size() == kOpenSamples) open_.erase(open_.begin());
  open_.push_back({seq_len_ - length, piece});
  first_pieces_.push_back(piece);
}

void PackedRecords::read(int64_t index, const Sequence& out) const {
  int64_t at = 0;
  for (int64_t piece = first_pieces_[index]; piece >= 0; piece = pieces_[piece].next) {
    const auto [begin, length, next] = pieces_[piece];
    stream_->read(begin, out.tokens.subspan(at, length));
    stream_->read(begin + 1, out.targets.subspan(at, length));
    for (int32_t position = 0; position < length; ++position, ++at) {
      out.tokens[at] &= kMaxTokenId;
      out.targets[at] = is_trained(out.targets[at]) ? out.targets[at] & kMaxTokenId : kNoTarget;
      out.positions[at] = position;
    }
  }
}

std::vector<Extent> PackedRecords::extents(int64_t index) const {
  std::vector<Extent> all;
  for (int64_t piece = first_pieces_[index]; piece >= 0; piece = pieces_[piece].next)
    all.push_back(
        {stream_.get(), Range{0, pieces_[piece].length + 1}.shifted(pieces_[piece].begin)});
  return all;
}

}  // namespace grappe
