// Both signatures are an HMAC-SHA256, keyed by the secret, that covers the server's address.
#include "cluster/snapshots/signature.h"

#include <fmt/ranges.h>
#include <openssl/hmac.h>

#include <array>

#include "base/error.h"

namespace grappe {
namespace {

std::string sign(const std::string& secret, const std::string& text) {
  std::array<uint8_t, 32> digest{};
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data(),
           nullptr) == nullptr)
    fail("OpenSSL cannot sign a request");
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::string authorization_for(const std::string& secret, const std::string& address) {
  return "Bearer " + sign(secret, "call " + address);
}

std::string proof_of(const std::string& secret, const std::string& address,
                     const std::string& nonce) {
  return sign(secret, "answer " + address + " " + nonce);
}

}  // namespace grappe
