// Generates a P-256 key and a certificate that is valid for ten years, with OpenSSL.
#include "launch/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <array>

#include "base/json.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr long kDaySeconds = 86'400;

template <class Value, auto kFree>
using Handle = std::unique_ptr<Value, decltype([](Value* value) { kFree(value); })>;

void check_openssl(bool succeeded) {
  if (!succeeded) fail("cannot make a certificate: {}", ERR_error_string(ERR_get_error(), nullptr));
}

template <class Write>
std::string pem_of(const Write& write) {
  const Handle<BIO, BIO_free> memory(BIO_new(BIO_s_mem()));
  check_openssl(memory && write(memory.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

}  // namespace

Credentials make_credentials(std::span<const std::string> names) {
  const Handle<EVP_PKEY, EVP_PKEY_free> key(EVP_EC_gen("P-256"));
  const Handle<X509, X509_free> owner(X509_new());
  X509* certificate = owner.get();
  check_openssl(key && owner);
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1);
  X509_gmtime_adj(X509_getm_notBefore(certificate), -kDaySeconds);  // allows for clock skew
  X509_gmtime_adj(X509_getm_notAfter(certificate), 3650 * kDaySeconds);
  X509_set_pubkey(certificate, key.get());
  const std::string organisation = "grappe-" + random_hex(8);
  X509_NAME* name = X509_get_subject_name(certificate);
  X509_NAME_add_entry_by_txt(name, "O", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(organisation.c_str()), -1, -1,
                             0);
  X509_set_issuer_name(certificate, name);
  const std::array<std::pair<int, std::string>, 3> extensions{
      {{NID_basic_constraints, "critical,CA:TRUE"},
       {NID_ext_key_usage, "serverAuth,clientAuth"},
       {NID_subject_alt_name, join(names, ",")}}};
  for (const auto& [kind, value] : extensions) {
    const Handle<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
    check_openssl(extension && X509_add_ext(certificate, extension.get(), -1) == 1);
  }
  check_openssl(X509_sign(certificate, key.get(), EVP_sha256()) > 0);
  return {pem_of([&](BIO* out) { return PEM_write_bio_X509(out, certificate); }),
          pem_of([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

Command etcd_security_options(const Path& folder) {
  Command options;
  for (const std::string side : {"--", "--peer-"}) {
    options = options + Command{side + "client-cert-auth",
                                side + "trusted-ca-file=" + (folder / "store.crt").string(),
                                side + "cert-file=" + (folder / "store.crt").string(),
                                side + "key-file=" + (folder / "store.key").string()};
  }
  return options;
}

// to_text() quotes the values, since a JSON string is also a TOML string.
std::vector<std::string> store_settings(const std::string& url, const Path& folder) {
  const std::string certificate = to_text((folder / "store.crt").string());
  return {"cluster.store=" + to_text(url), "cluster.tls_ca=" + certificate,
          "cluster.tls_cert=" + certificate,
          "cluster.tls_key=" + to_text((folder / "store.key").string())};
}

}  // namespace grappe
