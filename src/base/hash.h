// Fast 64-bit hashes, for checksums and cache keys.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace grappe {

// Incremental 64-bit XXH3. It detects corruption and changes, but is not cryptographic.
class Hasher {
 public:
  Hasher();

  void add(std::span<const std::byte> bytes);
  // Adds the length too, so that ("ab", "c") and ("a", "bc") differ.
  void add_field(std::string_view text);
  uint64_t digest() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

uint64_t hash_of(std::string_view bytes);
std::string to_hex(uint64_t hash);

}  // namespace grappe
