// Controls the fake GPUs through the files in their folders.
#include "e2e/health/fake_gpus.h"

#include "io/system.h"

namespace grappe::test {

FakeGpus::FakeGpus() {
  for (int gpu = 0; gpu < 4; ++gpu) make_folders(at(fmt::format("gpus/gpu{}", gpu)));
  make_folders(at("bin"));
  std::filesystem::copy_file(GRAPPE_PROGRAM, at("bin/grappe"));
  std::filesystem::create_symlink(GRAPPE_FAKE_GPUS, at("bin/libgrappe-cuda.so"));
  for (const char* name : {"bin/libcuda.so.1", "bin/libnvidia-ml.so.1"})
    std::filesystem::create_symlink(GRAPPE_FAKE_NVML, at(name));
}

ProcessOptions FakeGpus::on_gpus() const {
  return {.environment = on_slow_disk().environment +
                         Words{"FAKE_GPUS=gpus", "LD_LIBRARY_PATH=" + at("bin").string()},
          .program = {at("bin/grappe")}};
}

Words FakeGpus::on_gpus_without_end(const Words& settings, int workers) {
  return endless(Words{"run.device=cuda"} + settings, workers);
}

void FakeGpus::set_file(int gpu, const std::string& file, int64_t value) const {
  write_file_atomically(at(fmt::format("gpus/gpu{}/{}", gpu, file)), std::to_string(value));
}

void FakeGpus::remove_file(int gpu, const std::string& file) const {
  std::filesystem::remove(at(fmt::format("gpus/gpu{}/{}", gpu, file)));
}

std::string FakeGpus::file_of(int gpu, const std::string& file) const {
  return first_line(at(fmt::format("gpus/gpu{}/{}", gpu, file)));
}

Json FakeGpus::await_figure(int rank, const std::string& key,
                            const std::function<bool(const Json&)>& holds) const {
  Json worker;
  await([&] {
    worker = status()["workers"][rank];
    return !member(worker, key).is_null() && holds(worker[key]);
  });
  return worker;
}

std::vector<std::string> FakeGpus::quarantined() const {
  std::vector<std::string> names;
  for (const Json& device : Json::parse(succeed({"quarantine", "r", "--json"}).out))
    names.push_back(device.at("device"));
  return names;
}

}  // namespace grappe::test
