// Reads Parquet files, and the Arrow files of Hugging Face's datasets. It is built as a plugin that
// is loaded at run time.

#include <arrow/api.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <numeric>

#include "base/json.h"
#include "base/text.h"
#include "base/version.h"
#include "data/read/json_parser.h"
#include "data/read/readers.h"

namespace grappe {
namespace {

using arrow::Type;

// Calls `use` with the array cast to its concrete class, if it holds numbers or booleans.
template <class Use>
void with_numbers(const arrow::Array& array, const Use& use) {
  switch (array.type_id()) {
    case Type::BOOL: return use(static_cast<const arrow::BooleanArray&>(array));
    case Type::INT8: return use(static_cast<const arrow::Int8Array&>(array));
    case Type::INT16: return use(static_cast<const arrow::Int16Array&>(array));
    case Type::INT32: return use(static_cast<const arrow::Int32Array&>(array));
    case Type::INT64: return use(static_cast<const arrow::Int64Array&>(array));
    case Type::UINT8: return use(static_cast<const arrow::UInt8Array&>(array));
    case Type::UINT16: return use(static_cast<const arrow::UInt16Array&>(array));
    case Type::UINT32: return use(static_cast<const arrow::UInt32Array&>(array));
    case Type::UINT64: return use(static_cast<const arrow::UInt64Array&>(array));
    case Type::FLOAT: return use(static_cast<const arrow::FloatArray&>(array));
    case Type::DOUBLE: return use(static_cast<const arrow::DoubleArray&>(array));
    default: return;
  }
}

std::optional<std::string_view> text_at(const arrow::Array& array, int64_t row) {
  if (arrow::is_binary_like(array.type_id()))
    return static_cast<const arrow::BinaryArray&>(array).GetView(row);
  if (arrow::is_large_binary_like(array.type_id()))
    return static_cast<const arrow::LargeBinaryArray&>(array).GetView(row);
  if (arrow::is_binary_view_like(array.type_id()))
    return static_cast<const arrow::BinaryViewArray&>(array).GetView(row);
  return std::nullopt;
}

// Returns null if the array does not hold lists.
std::shared_ptr<arrow::Array> list_at(const arrow::Array& array, int64_t row) {
  switch (array.type_id()) {
    case Type::MAP:
    case Type::LIST: return static_cast<const arrow::ListArray&>(array).value_slice(row);
    case Type::LARGE_LIST: return static_cast<const arrow::LargeListArray&>(array).value_slice(row);
    case Type::FIXED_SIZE_LIST:
      return static_cast<const arrow::FixedSizeListArray&>(array).value_slice(row);
    default: return nullptr;
  }
}

std::optional<std::vector<int64_t>> whole_numbers(const arrow::Array& items) {
  std::vector<int64_t> numbers;
  if (items.null_count() > 0) return std::nullopt;
  with_numbers(items, [&](const auto& typed) {
    for (int64_t i = 0; i < typed.length(); ++i) {
      if (const auto whole = as_whole_number(static_cast<double>(typed.Value(i))))
        numbers.push_back(*whole);
    }
  });
  return std::ssize(numbers) == items.length() ? std::optional(std::move(numbers)) : std::nullopt;
}

class ValueReader {
 public:
  jinja::Value at(const arrow::Array& array, int64_t row, int depth = 1) {
    if (array.IsNull(row)) return jinja::None();
    if (depth > kMaxJsonDepth) return {};
    if (const auto text = text_at(array, row)) {
      auto owner = std::make_shared<const std::string>(*text);
      return jinja::String{.text = *owner, .owner = owner};
    }
    if (const auto items = list_at(array, row))
      return array.type_id() == Type::MAP ? map_of(*items, depth) : list_of(*items, depth);
    if (array.type_id() == Type::STRUCT)
      return struct_at(static_cast<const arrow::StructArray&>(array), row, depth);
    if (array.type_id() == Type::EXTENSION)
      return extension_at(static_cast<const arrow::ExtensionArray&>(array), row, depth);
    if (array.type_id() == Type::DICTIONARY) {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return at(*coded.dictionary(), coded.GetValueIndex(row), depth + 1);
    }
    jinja::Value number;
    with_numbers(array, [&](const auto& typed) {
      using Number = decltype(typed.Value(row));
      using Whole = std::conditional_t<std::is_same_v<Number, bool>, bool, int64_t>;
      number = static_cast<std::conditional_t<std::is_floating_point_v<Number>, double, Whole>>(
          typed.Value(row));
    });
    return number;
  }

 private:
  jinja::Value list_of(const arrow::Array& items, int depth) {
    jinja::Items values;
    for (int64_t i = 0; i < items.length(); ++i) values.push_back(at(items, i, depth + 1));
    return values;
  }

  jinja::Value map_of(const arrow::Array& items, int depth) {
    const auto& pairs = static_cast<const arrow::StructArray&>(items);
    jinja::Members members;
    for (int64_t i = 0; i < pairs.length(); ++i)
      set_member(members, at(*pairs.field(0), i, depth + 1), at(*pairs.field(1), i, depth + 1));
    return members;
  }

  // All structs of a column have the same members, so a null is a member that this row never had.
  jinja::Value struct_at(const arrow::StructArray& array, int64_t row, int depth) {
    jinja::Members members;
    for (int i = 0; i < array.num_fields(); ++i) {
      jinja::Value value = at(*array.field(i), row, depth + 1);
      if (!value.is<jinja::None>())
        set_member(members, array.type()->field(i)->name(), std::move(value));
    }
    return members;
  }

  jinja::Value extension_at(const arrow::ExtensionArray& array, int64_t row, int depth) {
    jinja::Value stored = at(*array.storage(), row, depth + 1);
    if (array.extension_type()->extension_name() != "arrow.json") return stored;
    const jinja::Value in_list = json_.parse_nested(fmt::format("[{}]", stored.text()));
    const jinja::List* list = in_list.list();
    return list != nullptr && list->items.size() == 1 ? list->items[0] : jinja::Value();
  }

  JsonParser json_;
};

std::string_view kind_of(const arrow::DataType& type) {
  if (arrow::is_list_like(type.id())) return "a list";
  if (type.id() == Type::STRUCT) return "an object";
  return arrow::is_numeric(type.id()) ? "a number" : "";
}

// Lets Arrow read a file or an object. It keeps an error of the storage, which is not damage.
// NOLINTNEXTLINE(misc-multiple-inheritance): it is in Arrow's base class
class ArrowFile : public arrow::io::RandomAccessFile {
 public:
  explicit ArrowFile(const grappe::Readable& file) : file_(file), size_(file.size()) {}

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Result<int64_t> Tell() const override { return position_; }

  arrow::Status Seek(int64_t position) override {
    if (position < 0) return arrow::Status::Invalid("an offset is negative");
    position_ = std::min(position, size_);
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    bytes = std::clamp<int64_t>(bytes, 0, size_ - position_);
    try {
      file_.read_at(position_, {static_cast<std::byte*>(out), static_cast<size_t>(bytes)});
    } catch (const std::exception& error) {
      error_ = std::current_exception();
      return arrow::Status::IOError(error.what());
    }
    position_ += bytes;
    return bytes;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(std::clamp<int64_t>(bytes, 0, size_ - position_)));
    ARROW_RETURN_NOT_OK(Read(buffer->size(), buffer->mutable_data()));
    return buffer;
  }

 private:
  const grappe::Readable& file_;
  int64_t size_;
  int64_t position_ = 0;
  std::exception_ptr error_;
};

class ColumnReader : public RecordReader {
 public:
  ColumnReader(const Readable& file, CorpusFormat format, ReadOptions options)
      : name_(file.name()),
        size_(file.size()),
        options_(std::move(options)),
        file_(std::make_shared<ArrowFile>(file)) {
    if (format == CorpusFormat::parquet) {
      open_parquet();
    } else {
      open_arrow();
    }
  }

  std::optional<Record> next() override {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_ = guarded(next_batch_);
      row_ = 0;
      if (!batch_) return std::nullopt;
    }
    ++rows_;
    Record record{.number = rows_, .all_fields = all_fields_};
    try {
      for (int column = 0; column < batch_->num_columns(); ++column) read_cell(column, record);
    } catch (const jinja::TemplateError& limit) {
      record.problem = limit.what();
    }
    ++row_;
    if (record.bytes() > kMaxRecordBytes)
      reject("{}, record {}: over the limit of {}", name_, rows_, format_bytes(kMaxRecordBytes));
    return record;
  }

  int64_t bytes_read() const override {
    if (!parquet_) return file_->Tell().ValueOr(0);
    const auto all = static_cast<double>(parquet_->parquet_reader()->metadata()->num_rows());
    return static_cast<int64_t>(static_cast<double>(size_) * static_cast<double>(rows_) /
                                std::max(all, 1.0));
  }

 private:
  using Batch = std::shared_ptr<arrow::RecordBatch>;

  [[noreturn]] void refuse(std::string_view why) const {
    file_->rethrow();
    reject("{} is truncated, damaged or not of the format that its name says: {:.200}", name_, why);
  }
  void check(const arrow::Status& status) const {
    if (!status.ok()) refuse(status.message());
  }
  template <class T>
  T checked(arrow::Result<T> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }
  template <class Action>
  std::invoke_result_t<Action> guarded(const Action& action) const {
    try {
      return action();
    } catch (const parquet::ParquetException& error) {
      refuse(error.what());
    }
  }

  void describe(const arrow::Schema& schema) {
    Record names;
    for (const auto& field : schema.fields())
      names.describe_field(field->name(), kind_of(*field->type()));
    all_fields_ = names.all_fields;
  }

  void open_parquet() {
    parquet::ReaderProperties properties;
    properties.enable_buffered_stream();  // a row group can be gigabytes
    properties.set_buffer_size(4 << 20);  // for few requests to a bucket
    properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batching;
    batching.set_batch_size(64);
    batching.set_pre_buffer(false);
    batching.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, properties));
    parquet_ = checked(builder.properties(batching)->Build());
    std::shared_ptr<arrow::Schema> schema;
    check(parquet_->GetSchema(&schema));
    describe(*schema);

    const parquet::SchemaDescriptor& stored = *parquet_->parquet_reader()->metadata()->schema();
    std::vector<int> leaves;
    for (int leaf = 0; leaf < stored.num_columns(); ++leaf) {
      if (options_.field_of(stored.GetColumnRoot(leaf)->name()) != nullptr) leaves.push_back(leaf);
    }
    std::vector<int> groups(parquet_->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    const std::shared_ptr<arrow::RecordBatchReader> batches =
        guarded([&] { return checked(parquet_->GetRecordBatchReader(groups, leaves)); });
    next_batch_ = [this, batches] { return checked(batches->Next()); };
  }

  // `datasets` writes Arrow's stream format, and Feather is its file format.
  void open_arrow() {
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    std::function<Batch()> next;
    if (checked(file_->ReadAt(0, 6))->ToString() == "ARROW1") {
      const auto reader = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options));
      describe(*reader->schema());
      next = [this, reader, index = 0]() mutable {
        return index < reader->num_record_batches() ? checked(reader->ReadRecordBatch(index++))
                                                    : nullptr;
      };
    } else {
      check(file_->Seek(0));
      const auto reader = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
      describe(*reader->schema());
      next = [this, reader] { return checked(reader->Next()); };
    }
    // Arrow takes offsets from the file unchecked, so the columns in use are validated.
    next_batch_ = [this, next] {
      Batch batch = next();
      for (int column = 0; batch && column < batch->num_columns(); ++column) {
        if (options_.field_of(batch->column_name(column)) != nullptr)
          check(batch->column(column)->ValidateFull());
      }
      return batch;
    };
  }

  void read_cell(int column, Record& record) {
    const std::string& key = batch_->column_name(column);
    const std::string* field = options_.field_of(key);
    if (field == nullptr || (*field != key && record.has(*field))) return;
    const std::shared_ptr<arrow::Array> array = batch_->column(column);
    const auto items =
        is_number_list(*field) && array->IsValid(row_) ? list_at(*array, row_) : nullptr;
    if (!items) {
      record.fields[*field] = values_.at(*array, row_);
    } else if (auto numbers = whole_numbers(*items)) {
      record.number_lists[*field] = std::move(*numbers);
    } else {
      record.fields[*field] = {};
    }
  }

  std::string name_;
  int64_t size_;
  ReadOptions options_;
  std::shared_ptr<ArrowFile> file_;
  std::unique_ptr<parquet::arrow::FileReader> parquet_;
  std::function<Batch()> next_batch_;  // returns null at the end
  Batch batch_;
  int64_t row_ = 0;  // in the batch
  int64_t rows_ = 0;
  std::string all_fields_;
  ValueReader values_;
};

std::unique_ptr<RecordReader> open_columns(const Readable& file, CorpusFormat format,
                                           const ReadOptions& options) {
  return std::make_unique<ColumnReader>(file, format, options);
}

}  // namespace
}  // namespace grappe

extern "C" const grappe::ParquetPlugin grappe_parquet_plugin = {grappe::build_description,
                                                                grappe::open_columns};
