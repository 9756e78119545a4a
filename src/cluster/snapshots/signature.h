#pragma once

#include <string>

// The run's secret never travels. Another user may take the port of an agent that has died, and
// must get nothing that opens a live one, nor be able to answer in its place.

namespace grappe {

constexpr const char* kNonceHeader = "X-Grappe-Nonce";
constexpr const char* kProofHeader = "X-Grappe-Proof";

// The Authorization header for the agent at that address alone.
std::string authorization_for(const std::string& secret, const std::string& address);
// With which that agent answers a caller's nonce.
std::string proof_of(const std::string& secret, const std::string& address,
                     const std::string& nonce);

}  // namespace grappe
