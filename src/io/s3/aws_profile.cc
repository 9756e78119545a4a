// As in AWS's tools, the variables come first, then the credentials file, then the config file.
#include "io/s3/aws_profile.h"

#include <array>
#include <cstdio>
#include <ctime>
#include <memory>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

using Keys = std::map<std::string, std::string>;

std::string trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return std::string(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

std::string first_of(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

std::string read_aws_file(const char* variable, const char* name) {
  const Path path = first_of({environment(variable), Path(environment("HOME")) / ".aws" / name});
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) ? read_file(path, kMaxAwsConfigBytes) : "";
}

Keys read_profile() {
  const std::string name =
      first_of({environment("AWS_PROFILE"), environment("AWS_DEFAULT_PROFILE"), "default"});
  const std::string config = read_aws_file("AWS_CONFIG_FILE", "config");
  Keys keys = aws_section(read_aws_file("AWS_SHARED_CREDENTIALS_FILE", "credentials"), name);
  keys.merge(aws_section(config, "profile " + name));
  if (name == "default") keys.merge(aws_section(config, name));
  if (keys.empty() && name != "default")
    reject("AWS_PROFILE is {}, and neither AWS's config nor its credentials file has that", name);
  if (keys.contains("services")) keys.merge(aws_section(config, "services " + keys["services"]));
  return keys;
}

// The profile gives a command line for a shell. Its output is secret, and so is in no message.
AwsCredentials run_credential_process(const std::string& command) {
  // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor)
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(::popen(command.c_str(), "re"), ::pclose);
  std::string output(pipe ? kMaxAwsConfigBytes : 0, '\0');
  if (pipe) output.resize(std::fread(output.data(), 1, output.size(), pipe.get()));
  const Json json = Json::parse(output, nullptr, false);
  const auto text_of = [&](const char* key) {
    return member(json, key).is_string() ? json[key].get<std::string>() : "";
  };
  AwsCredentials credentials{text_of("AccessKeyId"), text_of("SecretAccessKey"),
                             text_of("SessionToken")};
  if (credentials.key_id.empty() || credentials.secret.empty())
    fail("the AWS profile's credential_process gave no AccessKeyId and SecretAccessKey");
  std::tm time{};
  if (::strptime(text_of("Expiration").c_str(), "%FT%T", &time) != nullptr)
    credentials.expires = static_cast<double>(::timegm(&time));
  return credentials;
}

}  // namespace

Keys aws_section(std::string_view text, std::string_view section) {
  Keys keys;
  bool is_inside = false;
  std::string parent;  // the last key, if it had no value
  std::istringstream lines{std::string(without_byte_order_mark(text))};
  for (std::string line; std::getline(lines, line);) {
    const bool is_indented = line.starts_with(' ') || line.starts_with('\t');
    line = trimmed(line);
    if (line.starts_with('[')) {
      is_inside = replaced(trimmed(line.substr(1, line.find(']') - 1)), "\"", "") == section;
      parent.clear();
    }
    const size_t equals = line.find('=');
    if (!is_inside || equals == std::string::npos || line[0] == '#' || line[0] == ';') continue;
    const std::string key = to_lower(trimmed(line.substr(0, equals)));
    const std::string value = trimmed(line.substr(equals + 1));
    if (is_indented && !parent.empty()) {
      keys[fmt::format("{}.{}", parent, key)] = value;
    } else {
      keys[key] = value;
      parent = value.empty() ? key : "";
    }
  }
  return keys;
}

AwsSettings find_aws_settings() {
  Keys profile = read_profile();
  AwsSettings settings{
      .endpoint = first_of({environment("AWS_ENDPOINT_URL_S3"), environment("AWS_ENDPOINT_URL"),
                            profile["s3.endpoint_url"], profile["endpoint_url"]}),
      .region = first_of({environment("AWS_REGION"), environment("AWS_DEFAULT_REGION"),
                          profile["region"], "us-east-1"}),
      .ca_bundle = first_of({environment("AWS_CA_BUNDLE"), profile["ca_bundle"]})};
  std::string& endpoint = settings.endpoint;
  if (endpoint.find('@') != std::string::npos)
    reject("AWS_ENDPOINT_URL must hold no user name or password. {}", kAwsCredentialsRemedy);
  if (!endpoint.empty() && !endpoint.starts_with("http://") && !endpoint.starts_with("https://"))
    reject("AWS_ENDPOINT_URL is {}, and must begin with https:// or http://", endpoint);
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return settings;
}

AwsCredentials find_aws_credentials() {
  AwsCredentials given{trimmed(environment("AWS_ACCESS_KEY_ID")),
                       trimmed(environment("AWS_SECRET_ACCESS_KEY")),
                       trimmed(environment("AWS_SESSION_TOKEN"))};
  if (given.key_id.empty() != given.secret.empty())
    reject("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set. Set both");
  given.origin = given.session_token.empty()
                     ? "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, which override any profile"
                     : "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN";
  if (!given.key_id.empty()) return given;
  Keys profile = read_profile();
  for (const char* key : {"role_arn", "sso_session", "sso_start_url"}) {
    if (profile.contains(key) && !profile.contains("credential_process"))
      reject("the AWS profile has {}, which Grappe does not use. {}", key, kAwsCredentialsRemedy);
  }
  if (profile["aws_access_key_id"].empty() && profile.contains("credential_process"))
    return run_credential_process(profile["credential_process"]);
  return {profile["aws_access_key_id"], profile["aws_secret_access_key"],
          profile["aws_session_token"]};
}

}  // namespace grappe
