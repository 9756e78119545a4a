// Packs fine-tuning records into samples of a fixed length (sequence packing).
#pragma once

#include <functional>

#include "data/samples.h"

namespace grappe {

// A record is never split across samples. A record of n tokens takes n - 1 positions, since its
// last token is only a target. Of preference data, each sample is one pair of records, and so takes
// up to twice the length.
class PackedRecords : public Samples {
 public:
  static constexpr size_t kOpenSamples = 64;

  struct Report {
    int64_t packed = 0;  // records, or pairs
    int64_t truncated = 0;
    int64_t overlong_skipped = 0;  // on request, or because truncation left no target
    int64_t longest = 0;
    int64_t positions = 0;  // positions that are filled
    int64_t targets = 0;
  };

  // Packs the records for which `includes` holds, given the position of their first token. The
  // stream's ids must carry the marks of marked_ids.h.
  PackedRecords(std::shared_ptr<const TokenStream> stream, int64_t seq_len, bool skips_overlong,
                bool has_pairs, const std::function<bool(int64_t)>& includes);

  const Report& report() const { return report_; }
  int64_t size() const override { return std::ssize(first_pieces_); }
  void read(int64_t index, const Sequence& out) const override;
  std::vector<Extent> extents(int64_t index) const override;

 private:
  struct Piece {
    int64_t begin;
    int64_t length;
    int64_t next = -1;  // the next piece of the same sample
  };
  struct OpenSample {
    int64_t room;
    int64_t last_piece;
  };

  // What is left of a record within the length.
  struct Fitted {
    Piece piece;
    int64_t targets = 0;
    bool is_truncated = false;
  };

  Fitted fit(int64_t begin, std::span<const int32_t> record);
  bool keeps(std::span<const Fitted> records);
  void add(const Fitted& record);
  void pack(int64_t begin, int64_t length);

  std::shared_ptr<const TokenStream> stream_;
  int64_t seq_len_;
  bool skips_overlong_;
  bool has_pairs_;
  std::optional<Fitted> chosen_;  // that waits for its rejected record
  std::vector<Piece> pieces_;
  std::vector<int64_t> first_pieces_;
  std::vector<OpenSample> open_;
  Report report_;
};

}  // namespace grappe
