// Wraps the xxHash library, whose header stays out of the rest of the code.
#include "base/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <new>

namespace grappe {

void Hasher::Free::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

Hasher::Hasher() : state_(XXH3_createState()) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

void Hasher::add_field(std::string_view text) {
  const uint64_t size = text.size();
  add(std::as_bytes(std::span(&size, 1)));
  add(std::as_bytes(std::span(text)));
}

uint64_t Hasher::digest() const { return XXH3_64bits_digest(state_.get()); }

uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string to_hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

}  // namespace grappe
