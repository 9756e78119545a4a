// Encodes the protobuf messages and the TFRecord framing directly, without TensorFlow.
#include "observe/tensorboard.h"

#include <isa-l/crc.h>

#include <bit>
#include <cmath>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

// Field numbers of TensorFlow's event.proto and summary.proto.
enum EventField : uint8_t {
  kWallTime = 1,
  kStep = 2,
  kFileVersion = 3,
  kSummary = 5,
  kSessionLog = 7
};
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kSimpleValue = 2;
constexpr int kTensor = 8;
constexpr int kTensorType = 1;
constexpr int kFloatType = 1;
constexpr int kMetadata = 9;
constexpr int kPluginData = 1;
constexpr int kPluginName = 1;
constexpr int kPluginContent = 2;
// Those of the hparams plugin's plugin_data.proto, of a map's entry, and of protobuf's Value.
constexpr int kSessionStartInfo = 3;
constexpr int kHparams = 1;
constexpr int kEntryKey = 1;
constexpr int kEntryValue = 2;
constexpr int kNumberValue = 2;
constexpr int kStringValue = 3;
constexpr int kSessionStatus = 1;
constexpr int kSessionStart = 1;

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// Appends TFRecord's masked CRC-32C.
std::string with_checksum(std::string bytes) {
  const uint32_t crc = ~::crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()),
                                      static_cast<int>(bytes.size()), ~0U);
  return bytes + little_endian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8U);
}

template <class Fill>
std::string make_event(int64_t step, double time, const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(kWallTime, time);
  event.add_int64(kStep, step);
  fill(event);
  return bytes;
}

// TensorBoard reads files in the order of their names. The new name must sort last even if an
// earlier file came from a machine whose clock is ahead.
Path next_event_file(const Path& folder) {
  auto stamp = static_cast<int64_t>(unix_seconds());
  for (const Path& path : entries_of(folder)) {
    const std::string name = path.filename();
    if (!name.starts_with(kEventFilePrefix)) continue;
    stamp =
        std::max(stamp, parse_integer(name.substr(kEventFilePrefix.size(), 10)).value_or(0) + 1);
  }
  return folder / fmt::format("{}{:010}.grappe", kEventFilePrefix, stamp);
}

std::string session_start_info(const Json& settings) {
  std::string bytes;
  protozero::pbf_writer plugin_data(bytes);
  {
    protozero::pbf_writer info(plugin_data, kSessionStartInfo);
    for (const auto& [key, setting] : settings.items()) {
      protozero::pbf_writer entry(info, kHparams);
      entry.add_string(kEntryKey, key);
      protozero::pbf_writer value(entry, kEntryValue);
      if (setting.is_number()) {
        value.add_double(kNumberValue, setting);
      } else {
        value.add_string(kStringValue,
                         setting.is_string() ? setting.get<std::string>() : to_text(setting));
      }
    }
  }
  return bytes;
}

void warn_of_events(const std::exception& error) {
  note("warning: TensorBoard's events end here: {}", error.what());
}

}  // namespace

TensorBoardFile::TensorBoardFile(const Path& folder, int64_t first_step) {
  try {
    make_folder(folder);
    file_.emplace(next_event_file(folder), File::Mode::replace);
  } catch (const std::exception& error) {
    warn_of_events(error);
  }
  write_record(make_event(0, unix_seconds(), [](protozero::pbf_writer& event) {
    event.add_string(kFileVersion, "brain.Event:2");
  }));
  write_record(make_event(first_step, unix_seconds(), [](protozero::pbf_writer& event) {
    protozero::pbf_writer(event, kSessionLog).add_enum(kSessionStatus, kSessionStart);
  }));
}

void TensorBoardFile::add_hparams(int64_t step, const Json& settings) {
  write_record(make_event(step, unix_seconds(), [&](protozero::pbf_writer& event) {
    protozero::pbf_writer summary(event, kSummary);
    protozero::pbf_writer value(summary, kSummaryValue);
    value.add_string(kValueTag, "_hparams_/session_start_info");
    protozero::pbf_writer(value, kTensor).add_enum(kTensorType, kFloatType);
    protozero::pbf_writer metadata(value, kMetadata);
    protozero::pbf_writer plugin(metadata, kPluginData);
    plugin.add_string(kPluginName, "hparams");
    plugin.add_bytes(kPluginContent, session_start_info(settings));
  }));
}

void TensorBoardFile::add(int64_t step, double time, std::span<const Scalar> scalars) {
  write_record(make_event(step, time, [&](protozero::pbf_writer& event) {
    protozero::pbf_writer summary(event, kSummary);
    for (const Scalar& scalar : scalars) {
      if (std::isnan(scalar.value)) continue;
      protozero::pbf_writer value(summary, kSummaryValue);
      value.add_string(kValueTag, scalar.tag);
      value.add_float(kSimpleValue, static_cast<float>(scalar.value));
    }
  }));
}

void TensorBoardFile::write_record(const std::string& event) {
  try {
    if (file_)
      file_->write(with_checksum(little_endian<uint64_t>(event.size())) + with_checksum(event));
  } catch (const std::exception& error) {
    warn_of_events(error);
    file_.reset();
  }
}

}  // namespace grappe
