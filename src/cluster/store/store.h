#pragma once

#include <functional>
#include <mutex>

#include "cluster/coordinator/agent_io.h"
#include "io/file.h"

namespace grappe {

// A store's problem begins with one of these.
constexpr const char* kStoreIsSilent = "the store does not answer";
constexpr const char* kStoreIsFull = "the store is full";

// Where a run's agents meet. The agent's thread makes every call.
class Store : public StoreWriter {
 public:
  Store();

  // Readable while there is news.
  int descriptor() const { return doorbell_.descriptor(); }
  // Throws what has ended this machine's membership for good.
  std::vector<StoreUpdate> take_updates();
  // Why it has not answered, or has refused writes, for a lease's time. Empty if all is well.
  virtual std::string problem() const { return ""; }
  // Its lease is renewed only while this is true. It is called on another thread.
  virtual void renew_only_while(const std::function<bool()>& /*is_alive*/) {}

 protected:
  // From any thread.
  void deliver(StoreUpdate update);
  void deliver(std::exception_ptr failure);

 private:
  File doorbell_;
  std::mutex mutex_;
  std::vector<StoreUpdate> updates_;
  std::exception_ptr failure_;
};

// For a run on one machine.
std::unique_ptr<Store> make_embedded_store();

}  // namespace grappe
