// Authenticates requests and answers between agents without sending the run's secret. Another user
// who takes the port of a dead agent learns nothing that a live agent accepts, and cannot answer in
// the dead one's place.
#pragma once

#include <string>

namespace grappe {

constexpr const char* kNonceHeader = "X-Grappe-Nonce";
constexpr const char* kProofHeader = "X-Grappe-Proof";

// The Authorization header, which only the agent at that address accepts.
std::string authorization_for(const std::string& secret, const std::string& address);
// The proof with which that agent answers a caller's nonce.
std::string proof_of(const std::string& secret, const std::string& address,
                     const std::string& nonce);

}  // namespace grappe
