// The key-value store through which a run's agents register, elect a leader and receive its
// directive.
#pragma once

#include <functional>
#include <mutex>

#include "cluster/coordinator/agent_io.h"
#include "io/file.h"

namespace grappe {

// Store::problem() begins with one of these.
constexpr const char* kStoreIsSilent = "the store does not answer";
constexpr const char* kStoreIsFull = "the store is full";

// All public methods are called on the agent's thread.
class Store : public StoreWriter {
 public:
  Store();

  // Readable while updates are pending.
  int descriptor() const { return event_fd_.descriptor(); }
  // Throws the error that has ended this machine's membership for good, if there is one.
  std::vector<StoreUpdate> take_updates();
  // Why the store has not answered, or has refused writes, for the length of a lease. Empty if all
  // is well.
  virtual std::string problem() const { return ""; }
  // This machine's lease is renewed only while `is_alive` returns true. That is called on another
  // thread.
  virtual void renew_only_while(const std::function<bool()>& /*is_alive*/) {}

 protected:
  // These may be called from any thread.
  void deliver(StoreUpdate update);
  void deliver(std::exception_ptr failure);

 private:
  File event_fd_;
  std::mutex mutex_;
  std::vector<StoreUpdate> updates_;
  std::exception_ptr failure_;
};

// An in-process store, for a run on one machine.
std::unique_ptr<Store> make_embedded_store();

}  // namespace grappe
