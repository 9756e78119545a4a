// Finds the endpoint, the region and the credentials in the AWS_* variables and the profile files.
// It never asks a cloud's metadata address.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace grappe {

constexpr int64_t kMaxAwsConfigBytes = 1'000'000;

// The keys of one section of an AWS config file. An indented key is named PARENT.KEY.
std::map<std::string, std::string> aws_section(std::string_view text, std::string_view section);

struct AwsSettings {
  std::string endpoint;  // empty: Amazon's own
  std::string region;
  std::string ca_bundle;
};
AwsSettings find_aws_settings();

// Without a key, requests go unsigned, as a public bucket takes them.
struct AwsCredentials {
  std::string key_id{};
  std::string secret{};
  std::string session_token{};
  double expires = INFINITY;  // Unix seconds
  const char* origin = "the AWS profile";
};
AwsCredentials find_aws_credentials();

constexpr std::string_view kAwsCredentialsRemedy =
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For single sign-on or a "
    "role, use a second profile with `credential_process = aws configure export-credentials "
    "--profile NAME`, where NAME is the first";

}  // namespace grappe
