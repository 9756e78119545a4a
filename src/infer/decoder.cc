// Shapes are static, so a batch is padded to the next size that has a program.
#include "infer/decoder.h"

#include <algorithm>
#include <bit>

namespace grappe {
namespace {

// A GPU's libraries choose their kernels by the shapes, so there one size gives a row the same bits
// in every batch.
std::vector<int64_t> program_sizes(int64_t max_rows, bool is_gpu) {
  std::vector sizes = {max_rows};
  for (int64_t rows = 1; rows < max_rows && !is_gpu;
       rows += std::max<int64_t>(1, static_cast<int64_t>(std::bit_floor<uint64_t>(rows)) / 4))
    sizes.push_back(rows);
  return sizes;
}

// The orders are the number of rows, and then for each data-parallel rank its four columns, the
// number of its new pages, and those.
void append_orders(DecodeBatch& batch, int64_t rows, std::vector<int32_t>& orders) {
  Batch& own = batch.rows;
  own.tokens.resize(rows);
  own.targets.resize(rows, kNoTarget);
  own.positions.resize(rows);
  own.slots.resize(rows, kNoSlot);
  for (const auto* column : {&own.tokens, &own.targets, &own.positions, &own.slots})
    orders.insert(orders.end(), column->begin(), column->end());
  orders.push_back(static_cast<int32_t>(batch.new_pages.size()));
  for (const auto& [index, page] : batch.new_pages) orders.insert(orders.end(), {index, page});
}

DecodeBatch batch_in(std::span<const int32_t> orders, int data_rank) {
  const int32_t rows = orders[0];
  const int32_t* next = &orders[1];
  DecodeBatch batch;
  for (int rank = 0; rank <= data_rank; ++rank) {
    Batch& own = batch.rows;
    for (auto* column : {&own.tokens, &own.targets, &own.positions, &own.slots}) {
      column->assign(next, next + rows);
      next += rows;
    }
    batch.new_pages.resize(*next++);
    for (auto& [index, page] : batch.new_pages) {
      index = *next++;
      page = *next++;
    }
  }
  return batch;
}

}  // namespace

Decoder::Decoder(Worker& worker, const Workload& work)
    : worker_(worker), logits_(work.model.vocabulary) {
  const auto& [cache, max_rows] = work.decoding.value();
  page_table_.resize(cache.slots * cache.slot_pages());
  const std::vector<int64_t> sizes = program_sizes(max_rows, worker.is_asynchronous());
  const auto programs = decoding_programs(work, worker.layout(), worker.rank(), sizes);
  // With fewer rows the arena may be laid out less tightly.
  for (const auto& [rows, program] : programs) worker.make_room_for(program);
  for (const auto& [rows, program] : programs)
    executors_.emplace(rows, worker.executor_for(program));
}

void Decoder::run(std::vector<DecodeBatch>& batches) {
  int64_t rows = 0;
  for (const DecodeBatch& batch : batches) rows = std::max(rows, std::ssize(batch.rows.tokens));
  if (rows > 0) rows = executors_.lower_bound(rows)->first;
  std::vector orders = {static_cast<int32_t>(rows)};
  for (DecodeBatch& batch : batches) append_orders(batch, rows, orders);
  const std::vector<std::string> logits = execute(worker_.broadcast(orders));
  for (int rank = 0; rank < std::ssize(batches); ++rank) deliver(batches[rank], rank, logits);
}

void Decoder::follow() {
  for (std::vector<int32_t> orders; !(orders = worker_.broadcast(std::vector<int32_t>())).empty();)
    execute(orders);
}

std::vector<std::string> Decoder::execute(std::span<const int32_t> orders) {
  if (orders[0] == 0) return {};
  const DecodeBatch batch = batch_in(orders, worker_.layout().data_rank(worker_.coordinates()));
  for (const auto& [index, page] : batch.new_pages) page_table_[index] = page;
  if (!batch.new_pages.empty()) worker_.set_page_table(page_table_);
  worker_.set_batch(batch.rows);
  executors_.at(orders[0]).run_to_commit();
  return worker_.everyone().gather(download_logits(batch.rows));
}

// The ranks of the last stage each have a part.
Range Decoder::vocabulary_of(const Coordinates& at) const {
  const Mesh& mesh = worker_.layout().mesh;
  return at.pipeline == mesh.pipeline - 1
             ? split_evenly(std::ssize(logits_), mesh.tensor, at.tensor)
             : Range{};
}

std::string Decoder::download_logits(const Batch& rows) {
  const int64_t row_bytes =
      vocabulary_of(worker_.coordinates()).size() * size_of(worker_.layout().type);
  std::string bytes(rows.target_count() * row_bytes, '\0');
  std::span left = std::as_writable_bytes(std::span(bytes));
  const auto has_target = [](int32_t target) { return target != kNoTarget; };
  for (auto end = rows.targets.begin(); !left.empty();) {
    const auto begin = std::find_if(end, rows.targets.end(), has_target);
    end = std::find_if_not(begin, rows.targets.end(), has_target);
    worker_.device().download(worker_.memory(kLogits) + (begin - rows.targets.begin()) * row_bytes,
                              left.first((end - begin) * row_bytes));
    left = left.subspan((end - begin) * row_bytes);
  }
  return bytes;
}

void Decoder::deliver(const DecodeBatch& batch, int data_rank,
                      std::span<const std::string> logits) {
  const Layout& layout = worker_.layout();
  for (int64_t row = 0; row < std::ssize(batch.readers); ++row) {
    for (int rank = 0; rank < layout.workers(); ++rank) {
      const Coordinates at = layout.coordinates(rank);
      const Range part = vocabulary_of(at);
      if (layout.data_rank(at) != data_rank || part.empty()) continue;
      const auto* from = reinterpret_cast<const std::byte*>(logits[rank].data());
      cast_to_f32(layout.type, from + row * part.size() * size_of(layout.type),
                  std::span(logits_).subspan(part.begin, part.size()));
    }
    batch.readers[row]->take_logits(logits_);
  }
}

}  // namespace grappe
