// Builds the header of a GGUF file of version 3: everything that comes before the tensors' bytes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "ir/parameter.h"

namespace grappe {

class GgufHeader {
 public:
  // Each tensor's bytes are padded to this.
  static constexpr int64_t kAlignment = 32;

  void add_text(std::string_view key, std::string_view value);
  void add_count(std::string_view key, int64_t value);
  void add_number(std::string_view key, double value);
  void add_flag(std::string_view key, bool value);
  void add_list(std::string_view key, const std::vector<std::string>& values);
  void add_list(std::string_view key, const std::vector<int32_t>& values);
  void add_list(std::string_view key, const std::vector<float>& values);
  void add_tensor(const std::string& name, const std::vector<int64_t>& shape, DType type);

  std::string bytes() const;

 private:
  enum class Type : uint32_t { u32 = 4, i32 = 5, f32 = 6, flag = 7, text = 8, list = 9 };

  template <class... Parts>
  void add_value(std::string_view key, Type type, const Parts&... parts);
  template <class T>
  void add_values(std::string_view key, Type type, const std::vector<T>& values);

  std::string values_;
  std::string tensors_;
  int64_t value_count_ = 0;
  int64_t tensor_count_ = 0;
  int64_t data_bytes_ = 0;
};

}  // namespace grappe
