// Every write is an etcd transaction with a precondition, so a late or repeated one is harmless.
#include "cluster/store/etcd_store.h"

#include <cmath>

#include "base/text.h"
#include "io/console.h"

namespace grappe {
namespace {

constexpr const char* kIdentityKey = "identity";
constexpr const char* kLeaderKey = "head/leader";
constexpr const char* kDirectiveKey = "head/order";
constexpr const char* kMembersFolder = "members/";
constexpr int64_t kShortestLeaseSeconds = 2;  // etcd's, with its default election timeout
constexpr double kRetrySeconds = 0.05;
constexpr size_t kMaxQueued = 8;

bool succeeded(const Json& answer) { return member(answer, "succeeded") == true; }
int64_t revision_of(const Json& answer) { return int64_in(member(answer, "header"), "revision"); }

// The first entry that a transaction's range request found; null where it found none.
Json found_by(const Json& answer, size_t request) {
  const Json& responses = member(answer, "responses");
  if (request >= responses.size()) return {};
  const Json& entries = member(member(responses[request], "response_range"), "kvs");
  return entries.empty() ? Json() : entries[0];
}

std::string text_in(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

Json value_in(const Json& entry) { return Json::parse(bytes_in(entry, "value"), nullptr, false); }

std::vector<std::string> identity_differences(const Json& theirs, const Json& ours) {
  Json both = theirs.is_object() ? theirs : Json::object();
  both.update(ours);
  std::vector<std::string> found;
  const auto shown = [](const Json& value) -> std::string {
    if (value.is_null()) return "left at its default";
    return value.is_string() ? value.get<std::string>() : to_text(value);
  };
  for (const auto& [key, value] : both.items()) {
    if (member(theirs, key) == member(ours, key)) continue;
    found.push_back(fmt::format("{} is {} there, and {} here", key, shown(member(theirs, key)),
                                shown(member(ours, key))));
  }
  return found;
}

}  // namespace

EtcdStore::EtcdStore(const ClusterSection& cluster, const std::string& prefix, const Json& identity,
                     const Member& self)
    : client_(cluster),
      // No prefix contains this marker, so one run's prefix may begin with another's.
      prefix_(prefix + "/@/"),
      lease_s_(std::max(kShortestLeaseSeconds, static_cast<int64_t>(cluster.timeout_s))),
      identity_(Json::parse(to_text(identity))),
      id_(self.id),
      contact_(to_text({{"id", self.id}, {"host", self.host}, {"address", self.address}})),
      record_(encode(self)) {}

// Revokes the lease, so that the other machines need not wait for it to expire.
EtcdStore::~EtcdStore() {
  for (std::jthread& thread : threads_) thread.request_stop();
  client_.set_cancelled(true);
  threads_.clear();
  client_.set_cancelled(false);
  for (int attempt = 0; attempt < 2 && lease_ != 0; ++attempt) {
    try {
      client_.call("lease/revoke", {{"ID", std::to_string(lease_)}});
      return;
    } catch (const NetworkError&) {
      continue;
    }
  }
}

Json EtcdStore::range_of(const std::string& folder) const {
  std::string end = prefix_ + folder;
  ++end.back();
  return {{"key", to_base64(prefix_ + folder)}, {"range_end", to_base64(end)}};
}

Json EtcdStore::put(const std::string& key, const std::string& value, int64_t lease) const {
  return {{"request_put",
           {{"key", to_base64(prefix_ + key)},
            {"value", to_base64(value)},
            {"lease", std::to_string(lease)}}}};
}

Json EtcdStore::get(const std::string& key) const {
  return {{"request_range", {{"key", to_base64(prefix_ + key)}}}};
}

Json EtcdStore::compare(const std::string& key, const char* target, const char* field,
                        const Json& value) const {
  Json comparison = key.ends_with('/') ? range_of(key) : Json{{"key", to_base64(prefix_ + key)}};
  comparison["target"] = target;
  comparison[field] = value.is_string() ? value : Json(to_text(value));
  return comparison;
}

EtcdStore::ActiveRun EtcdStore::look() {
  Json any_member = range_of(kMembersFolder);
  any_member["limit"] = "1";
  const Json answer = client_.call(
      "kv/txn",
      {{"success", {get(kIdentityKey), get(kLeaderKey), {{"request_range", any_member}}}}});
  if (found_by(answer, 2).is_null()) return {};
  const Json leader = value_in(found_by(answer, 1));
  return {.differences = identity_differences(value_in(found_by(answer, 0)), identity_),
          .leader_host = text_in(leader, "host"),
          .leader_address = text_in(leader, "address")};
}

// Succeeds if the stored identity equals this machine's. If no member is left, it stores its own
// identity instead.
bool EtcdStore::register_member() {
  const int64_t lease =
      int64_in(client_.call("lease/grant", {{"TTL", std::to_string(lease_s_)}}), "ID");
  std::unique_lock lock(mutex_);
  const std::string record = record_;
  lock.unlock();
  const std::string identity = to_text(identity_);
  const Json put_member = put(kMembersFolder + id_, record, lease);
  const Json join_existing = {
      {"compare", Json::array({compare(kIdentityKey, "VALUE", "value", to_base64(identity))})},
      {"success", Json::array({put_member})}};
  const Json join_as_first = {
      {"compare", Json::array({compare(kMembersFolder, "CREATE", "create_revision", 0)})},
      {"success", {put(kIdentityKey, identity), put_member}}};
  // Another machine may have become the first in between.
  for (const Json* transaction : {&join_existing, &join_as_first, &join_existing}) {
    const Json answer = client_.call("kv/txn", *transaction);
    if (answer.contains("not_found")) throw NetworkError("a new lease ended at once");
    if (!succeeded(answer)) continue;
    lock.lock();
    lease_ = lease;
    is_record_gone_ = false;
    write_failure_.reset();
    stored_record_ = record;
    record_revision_ = revision_of(answer);
    changed_.notify_all();
    return true;
  }
  return false;
}

bool EtcdStore::join() {
  if (!register_member()) return false;
  for (const auto task : {&EtcdStore::renew_lease, &EtcdStore::write, &EtcdStore::watch}) {
    threads_.emplace_back([this, task](const std::stop_token& stop) {
      try {
        (this->*task)(stop);
      } catch (...) {
        deliver(std::current_exception());
      }
    });
  }
  return true;
}

void EtcdStore::sleep_for(const std::stop_token& stop, double seconds) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, std::chrono::duration<double>(seconds), [] { return false; });
}

std::string EtcdStore::problem() const {
  const std::scoped_lock lock(mutex_);
  for (const std::optional<Failure>& failure : {renewal_failure_, write_failure_}) {
    if (failure && failure->age.seconds() > static_cast<double>(lease_s_)) return failure->reason;
  }
  return "";
}

void EtcdStore::note_failure(std::optional<Failure>& failure, const NetworkError& error) {
  const std::scoped_lock lock(mutex_);
  if (!failure) failure.emplace();
  const std::string_view what = error.what();
  failure->reason = what.find("space exceeded") == std::string::npos
                        ? fmt::format("{} ({})", kStoreIsSilent, what)
                        : fmt::format(
                              "{} ({}). Compact and defragment it, and run `etcdctl alarm "
                              "disarm`",
                              kStoreIsFull, what);
}

void EtcdStore::renew_only_while(const std::function<bool()>& is_alive) {
  const std::scoped_lock lock(mutex_);
  is_alive_ = is_alive;
}

void EtcdStore::renew_once() {
  if (const std::scoped_lock lock(mutex_); !is_alive_()) return;
  const Json answer = client_.call("lease/keepalive", {{"ID", std::to_string(lease_)}});
  if (!answer.contains("result")) throw NetworkError(fmt::format("{:.200}", to_text(answer)));
  if (int64_in(answer["result"], "TTL") <= 0 || is_record_gone_) {
    deliver({.has_rejoined = true});
    if (!register_member()) reject("another run has taken this one's place in the store");
    note("the store had forgotten this machine, so it has joined the run again");
  }
  const std::scoped_lock lock(mutex_);
  renewal_failure_.reset();
}

void EtcdStore::renew_lease(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    try {
      renew_once();
      sleep_for(stop, static_cast<double>(lease_s_) / 5);
    } catch (const NetworkError& error) {
      note_failure(renewal_failure_, error);
      sleep_for(stop, problem().empty() ? kRetrySeconds : 5 * kRetrySeconds);
    }
  }
}

void EtcdStore::report(const Member& self) {
  const std::scoped_lock lock(mutex_);
  record_ = encode(self);
  changed_.notify_all();
}

void EtcdStore::queue(Json transaction) {
  const std::scoped_lock lock(mutex_);
  if (transactions_.size() == kMaxQueued) transactions_.pop_front();
  transactions_.push_back(std::move(transaction));
  changed_.notify_all();
}

void EtcdStore::campaign() {
  queue({{"compare", Json::array({compare(kLeaderKey, "CREATE", "create_revision", 0)})},
         {"success", Json::array({put(kLeaderKey, contact_, lease_)})}});
}

void EtcdStore::resign(int64_t term) {
  const Json removal = {{"request_delete_range", {{"key", to_base64(prefix_ + kLeaderKey)}}}};
  queue({{"compare", Json::array({compare(kLeaderKey, "CREATE", "create_revision", term)})},
         {"success", Json::array({removal})}});
}

void EtcdStore::publish(const Directive& directive, int64_t term, int64_t over_revision) {
  queue({{"compare",
          {compare(kLeaderKey, "CREATE", "create_revision", term),
           compare(kLeaderKey, "VALUE", "value", to_base64(contact_)),  // a wipe repeats terms
           compare(kDirectiveKey, "MOD", "mod_revision", over_revision)}},
         {"success", Json::array({put(kDirectiveKey, encode(directive))})}});
}

// Writes only over the known revision, so that a write which timed out cannot land after a newer
// one.
void EtcdStore::send_report() {
  std::unique_lock lock(mutex_);
  const std::string record = record_;
  const int64_t revision = record_revision_;
  lock.unlock();
  const std::string key = kMembersFolder + id_;
  const Json answer = client_.call(
      "kv/txn", {{"compare", Json::array({compare(key, "MOD", "mod_revision", revision)})},
                 {"success", Json::array({put(key, record, lease_)})},
                 {"failure", Json::array({get(key)})}});
  const Json stored = found_by(answer, 0);
  lock.lock();
  if (record_revision_ != revision) return;  // this machine has registered again meanwhile
  is_record_gone_ = !succeeded(answer) && stored.is_null();
  if (is_record_gone_) throw NetworkError("the lease has ended");
  stored_record_ = succeeded(answer) ? record : bytes_in(stored, "value");
  record_revision_ = succeeded(answer) ? revision_of(answer) : int64_in(stored, "mod_revision");
}

void EtcdStore::write(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return record_ != stored_record_ || !transactions_.empty(); });
    if (stop.stop_requested()) return;
    const bool has_report = record_ != stored_record_;
    const std::deque<Json> transactions = std::exchange(transactions_, {});
    lock.unlock();
    try {
      if (has_report) send_report();
      for (const Json& transaction : transactions) client_.call("kv/txn", transaction);
      lock.lock();
      write_failure_.reset();
    } catch (const NetworkError& error) {
      note_failure(write_failure_, error);
      // The agent repeats its own requests. The report may have landed, or may yet, and is sent in
      // any case, to learn when the store takes writes again.
      lock.lock();
      stored_record_.clear();
      lock.unlock();
      sleep_for(stop, problem().empty() ? kRetrySeconds : 10 * kRetrySeconds);
    }
  }
}

void EtcdStore::add_change(const Json& entry, bool is_deleted, StoreUpdate& update) const {
  const std::string key = bytes_in(entry, "key").erase(0, prefix_.size());
  const std::string value = is_deleted ? "" : bytes_in(entry, "value");
  if (key == kLeaderKey) {
    update.leader = StoreUpdate::Leader{.id = is_deleted ? "" : text_in(value_in(entry), "id"),
                                        .term = int64_in(entry, "create_revision"),
                                        .address = text_in(value_in(entry), "address")};
  } else if (key == kDirectiveKey) {
    update.directive = {decode_directive(value), is_deleted ? 0 : int64_in(entry, "mod_revision")};
  } else if (key.starts_with(kMembersFolder)) {
    update.members[key.substr(key.find('/') + 1)] = decode_member(value);
  }
}

// Returns when the watch must restart, as it must when this machine becomes or stops being the
// leader.
void EtcdStore::list_and_watch(const std::stop_token& stop, bool& leads) {
  const bool has_members = leads;
  const auto pass_on = [&](StoreUpdate update) {
    if (update.leader || update.is_whole) leads = update.leader && update.leader->id == id_;
    deliver(std::move(update));
  };
  Json range = range_of(has_members ? "" : "head/");
  const Json listing = client_.call("kv/range", range);
  if (revision_of(listing) == 0) throw NetworkError("an answer has no revision");
  StoreUpdate whole{.is_whole = true, .has_members = has_members};
  for (const Json& entry : member(listing, "kvs")) add_change(entry, false, whole);
  pass_on(std::move(whole));

  range["start_revision"] = std::to_string(revision_of(listing) + 1);
  client_.watch(
      range,
      [&](const Json& result) {
        for (const Json& event : member(result, "events")) {
          StoreUpdate update;
          add_change(member(event, "kv"), member(event, "type") == "DELETE", update);
          pass_on(std::move(update));
        }
      },
      [&] { return stop.stop_requested() || leads != has_members; });
}

void EtcdStore::watch(const std::stop_token& stop) {
  for (bool leads = false; !stop.stop_requested();) {
    try {
      list_and_watch(stop, leads);
    } catch (const NetworkError&) {
      sleep_for(stop, 2 * kRetrySeconds);
    }
  }
}

}  // namespace grappe
