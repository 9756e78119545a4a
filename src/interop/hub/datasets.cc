// Presents a hub repository as a RemoteFolder, and pins its commit when it is opened.
#include "interop/hub/datasets.h"

namespace grappe {
namespace {

class HubDataSet : public RemoteFolder {
 public:
  HubDataSet(const std::string& id, HubPins& pins)
      : address_(std::string(kHubDataPrefix) + id),
        hub_(HubRepository::data_set(pinned_id(id, pins, address_),
                                     HubSettings::from_environment())) {
    pins[address_] = hub_.commit();
  }

  std::vector<ListedFile> files() override {
    std::vector<ListedFile> listed;
    for (const auto& [name, bytes] : hub_.files()) listed.push_back({name, bytes});
    return listed;
  }

  Path fetch(const std::string& name) override {
    if (!hub_.fetch(name))
      reject("{} of {} is neither on the hub nor in the cache", name, address_);
    return hub_.folder() / name;
  }

 private:
  std::string address_;
  HubRepository hub_;
};

}  // namespace

DataLocations data_locations(const Path& folder, HubPins& pins) {
  return {folder,
          [&pins](const std::string& id) { return std::make_unique<HubDataSet>(id, pins); }};
}

}  // namespace grappe
