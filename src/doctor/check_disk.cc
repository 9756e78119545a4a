// Measures a disk's write and read bandwidth, and verifies the bytes that it reads back.
#include <fcntl.h>

#include "base/random.h"
#include "base/stopwatch.h"
#include "doctor/checks.h"
#include "io/console.h"
#include "io/s3/bucket_fence.h"
#include "io/system.h"
#include "runtime/subprocess_call.h"

namespace grappe {
namespace {

constexpr int64_t kBlockBytes = 4 << 20;
constexpr int64_t kMaxBlocks = 64;
constexpr double kWritingSeconds = 2;

Json measure_disk(const Path& folder, int64_t free_bytes) {
  const Path path = folder / (".grappe-doctor-" + random_hex(4));
  File file(path, File::Mode::replace);
  const File reader(path, File::Mode::read);
  std::filesystem::remove(path);  // so that no file is left, even after a crash

  // The data is random, since some file systems compress.
  std::vector<uint64_t> block(kBlockBytes / sizeof(uint64_t));
  const RandomStream random(0, "disk");
  for (size_t i = 0; i < block.size(); ++i) block[i] = random.bits(i);
  const int64_t max_blocks = std::clamp<int64_t>(free_bytes / 4 / kBlockBytes, 1, kMaxBlocks);
  int64_t blocks = 0;
  const Stopwatch writing;
  for (; blocks < max_blocks && writing.seconds() < kWritingSeconds; ++blocks) {
    block[0] = blocks;
    file.write(std::as_bytes(std::span(block)));
    if (blocks % 8 == 7) file.sync();
  }
  file.sync();
  const double write_s = writing.seconds();

  ::posix_fadvise(reader.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  std::vector<uint64_t> read_back(block.size());
  const Stopwatch reading;
  for (int64_t i = 0; i < blocks; ++i) {
    block[0] = i;
    reader.read_at(i * kBlockBytes, std::as_writable_bytes(std::span(read_back)));
    if (read_back != block) fail("it gives back other bytes than were written");
  }
  const auto bytes = static_cast<double>(blocks * kBlockBytes);
  return {{"write_bytes_per_s", std::llround(bytes / write_s)},
          {"read_bytes_per_s", std::llround(bytes / reading.seconds())}};
}

Json measure_bucket(const Location& folder) {
  constexpr int64_t kBytes = 64 << 20;
  require_conditional_writes(folder);
  const Location file = folder / (".grappe-doctor-" + random_hex(4));
  const std::string contents = random_hex(8) + std::string(kBytes, 'x');
  const Stopwatch writing;
  file.write(contents);
  const double write_s = writing.seconds();
  const Stopwatch reading;
  const bool is_same = file.read(INT64_MAX) == contents;
  const double read_s = reading.seconds();
  file.remove();
  if (!is_same) fail("it gives back other bytes than were written");
  return {{"write_bytes_per_s", std::llround(kBytes / write_s)},
          {"read_bytes_per_s", std::llround(kBytes / read_s)}};
}

Json check_bucket(const Path& folder) {
  Json disk = {{"path", folder.string()}, {"free_bytes", nullptr}};
  try {
    disk.update(measure_bucket(folder));
  } catch (const std::exception& error) {
    disk["error"] = error.what();
  }
  return disk;
}

}  // namespace

Json check_disk(const Path& folder) {
  if (is_in_bucket(folder)) return check_bucket(folder);
  const Path existing = nearest_folder(folder);
  Json disk = {{"path", existing.string()}};
  try {
    const auto free_bytes = static_cast<int64_t>(std::filesystem::space(existing).available);
    disk["free_bytes"] = free_bytes;
    disk.update(SubprocessCall([&] { return measure_disk(existing, free_bytes); }).answer(120));
  } catch (const std::exception& error) {
    disk["error"] = error.what();
  }
  return disk;
}

}  // namespace grappe
