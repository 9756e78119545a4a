// Updates wait in a queue, and an eventfd wakes the agent. The embedded store is also here.
#include "cluster/store/store.h"

#include <sys/eventfd.h>

namespace grappe {
namespace {

// The one member leads for as long as it lives, and every write takes effect.
class EmbeddedStore : public Store {
 public:
  EmbeddedStore() { deliver({.is_whole = true, .has_members = true}); }

  void report(const Member& self) override {
    id_ = self.id;
    deliver({.members = {{id_, self}}});
  }
  void campaign() override { deliver({.leader = {{id_, 1}}}); }
  void resign(int64_t /*term*/) override {}
  void publish(const Directive& directive, int64_t /*term*/, int64_t over_revision) override {
    deliver({.directive = {{directive, over_revision + 1}}});
  }

 private:
  std::string id_;
};

}  // namespace

Store::Store() : event_fd_("eventfd", ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor() < 0) fail("cannot make an event descriptor. Raise `ulimit -n`");
}

std::vector<StoreUpdate> Store::take_updates() {
  eventfd_t count = 0;
  ::eventfd_read(descriptor(), &count);
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(updates_, {});
}

void Store::deliver(StoreUpdate update) {
  const std::scoped_lock lock(mutex_);
  updates_.push_back(std::move(update));
  ::eventfd_write(descriptor(), 1);
}

void Store::deliver(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(failure);
  ::eventfd_write(descriptor(), 1);
}

std::unique_ptr<Store> make_embedded_store() { return std::make_unique<EmbeddedStore>(); }

}  // namespace grappe
