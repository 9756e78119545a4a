// Values are combined on their way up the tree, and rank 0's result comes down again.
#include "comm/host_group.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace grappe {

HostGroup::HostGroup(Transport& transport, const std::string& name, int rank, int workers,
                     std::span<const int> first_ranks)
    : rank_(rank), workers_(workers), node_(tree_node(rank, workers, first_ranks)) {
  if (workers == 1) return;
  ProcessGroupInfo everyone{.key = name, .ranks = std::vector<int>(workers), .index = rank};
  std::iota(everyone.ranks.begin(), everyone.ranks.end(), 0);
  if (node_.parent) everyone.peers.push_back(*node_.parent);
  for (const Range& child : node_.children) everyone.peers.push_back(static_cast<int>(child.begin));
  communicator_ = transport.connect(everyone);
}

template <class Value, class Combine>
void HostGroup::all_reduce(std::span<Value> values, const Combine& combine) {
  std::vector<Value> received(node_.children.empty() ? 0 : values.size());
  for (const Range& child : node_.children) {
    communicator_->receive(static_cast<int>(child.begin),
                           std::as_writable_bytes(std::span(received)));
    std::ranges::transform(values, received, values.begin(), combine);
  }
  if (node_.parent) {
    communicator_->send(*node_.parent, std::as_bytes(values));
    communicator_->receive(*node_.parent, std::as_writable_bytes(values));
  }
  // The deepest subtree first.
  for (const Range& child : node_.children | std::views::reverse)
    communicator_->send(static_cast<int>(child.begin), std::as_bytes(values));
}

void HostGroup::sum(std::span<int64_t> values) {
  all_reduce(values, [](int64_t a, int64_t b) {
    return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  });
}

void HostGroup::sum(std::span<float> values) { all_reduce(values, std::plus()); }

void HostGroup::max(std::span<int64_t> values) {
  all_reduce(values, [](int64_t a, int64_t b) { return std::max(a, b); });
}

bool HostGroup::anyone(bool own) {
  int64_t count = own ? 1 : 0;
  sum(std::span(&count, 1));
  return count > 0;
}

// The sizes, and then the texts end to end.
void HostGroup::send_texts(int64_t peer, std::span<const std::string> texts) {
  std::vector<int64_t> sizes;
  for (const std::string& text : texts) sizes.push_back(std::ssize(text));
  std::string message = pack<int64_t>(sizes);
  for (const std::string& text : texts) message += text;
  communicator_->send(static_cast<int>(peer), std::as_bytes(std::span(message)));
}

void HostGroup::receive_texts(int64_t peer, int64_t count, std::vector<std::string>& texts) {
  std::vector<int64_t> sizes(count);
  communicator_->receive(static_cast<int>(peer), std::as_writable_bytes(std::span(sizes)));
  std::string joined(std::reduce(sizes.begin(), sizes.end()), '\0');
  communicator_->receive(static_cast<int>(peer), std::as_writable_bytes(std::span(joined)));
  for (size_t begin = 0; const int64_t size : sizes) {
    texts.push_back(joined.substr(begin, size));
    begin += size;
  }
}

std::vector<std::string> HostGroup::gather(const std::string& own) {
  std::vector texts = {own};
  for (const Range& child : node_.children) receive_texts(child.begin, child.size(), texts);
  if (!node_.parent) return texts;
  send_texts(*node_.parent, texts);
  return {};
}

std::string HostGroup::broadcast(std::string text) {
  std::vector texts = {std::move(text)};
  if (node_.parent) receive_texts(*node_.parent, 1, texts);
  for (const Range& child : node_.children | std::views::reverse)
    send_texts(child.begin, std::span(texts).last(1));
  return std::move(texts.back());
}

std::string HostGroup::scatter(std::vector<std::string> texts) {
  if (node_.parent) {
    texts.clear();
    const int64_t end = node_.children.empty() ? rank_ + 1 : node_.children.back().end;
    receive_texts(*node_.parent, end - rank_, texts);
  }
  for (const Range& child : node_.children | std::views::reverse)
    send_texts(child.begin, std::span(texts).subspan(child.begin - rank_, child.size()));
  return std::move(texts.front());
}

void HostGroup::abort() {
  if (communicator_) communicator_->abort();
}

}  // namespace grappe
