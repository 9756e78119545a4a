// Records a verified blob's size and modification time, so that it is not hashed at every start.
#include "interop/hub/blob.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/error.h"
#include "io/system.h"

namespace grappe {
namespace {

std::string digest_of(const File& file, const EVP_MD* kind, const std::string& header = "") {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  if (!context || EVP_DigestInit(context.get(), kind) != 1) fail("OpenSSL cannot hash a download");
  EVP_DigestUpdate(context.get(), header.data(), header.size());
  file.read_chunks(file.size(), [&](std::span<const std::byte> chunk) {
    EVP_DigestUpdate(context.get(), chunk.data(), chunk.size());
  });
  std::vector<uint8_t> digest(EVP_MD_get_size(kind));
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string blob_stamp(const Path& blob) {
  const FileStamp stamp = File(blob, File::Mode::read).stamp();
  return fmt::format("{} {}", stamp.size, stamp.modified_ns);
}

}  // namespace

bool matches_tag(const File& file, const std::string& tag) {
  if (tag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  if (tag.size() == 64) return digest_of(file, EVP_sha256()) == tag;
  if (tag.size() != 40) return true;
  const std::string git_header = fmt::format("blob {}", file.size()) + '\0';
  return digest_of(file, EVP_sha1(), git_header) == tag || digest_of(file, EVP_sha1()) == tag;
}

bool is_valid_blob(const Path& blob, const Path& checked_folder) {
  if (!is_there(blob)) return false;
  if (first_line(checked_folder / blob.filename()) == blob_stamp(blob)) return true;
  if (!matches_tag(File(blob, File::Mode::read), blob.filename())) return false;
  record_as_checked(blob, checked_folder);
  return true;
}

void record_as_checked(const Path& blob, const Path& checked_folder) {
  try {
    make_folders(checked_folder);
    write_file_atomically(checked_folder / blob.filename(), blob_stamp(blob));
  } catch (const StorageFault&) {
    return;  // in a read-only cache, the blob is hashed at every start
  }
}

}  // namespace grappe
