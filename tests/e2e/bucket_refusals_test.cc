// Tests what is refused of buckets, against a server that ignores conditions as some do.
#include <httplib.h>

#include <thread>

#include "e2e/project.h"

namespace grappe::test {
namespace {

// An empty bucket that takes every write. It asks the client to slow down at every other request.
class CarelessServer {
 public:
  explicit CarelessServer(bool honours_if_none_match) {
    const auto answer = [=, this](const httplib::Request& request, httplib::Response& response) {
      const std::scoped_lock lock(mutex_);
      if (++requests_ % 2 == 1) {
        response.status = 503;
      } else if (request.has_param("list-type")) {
        response.body = "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>";
      } else if (request.method == "GET" && !objects_.contains(request.path)) {
        response.status = 404;
        response.body = "<Error><Code>NoSuchKey</Code></Error>";
      } else if (honours_if_none_match && request.has_header("If-None-Match")) {
        response.status = 412;
      } else if (request.method == "DELETE") {
        objects_.erase(request.path);
      } else {
        objects_.insert(request.path);
        response.set_header("ETag", "\"same\"");
        response.body = "0";
      }
    };
    server_.Get(".*", answer).Put(".*", answer).Delete(".*", answer);
    use_bucket_server(fmt::format("http://127.0.0.1:{}", server_.bind_to_any_port("127.0.0.1")));
    listener_ = std::jthread([this] { server_.listen_after_bind(); });
    await([&] { return server_.is_running(); });
  }
  CarelessServer(const CarelessServer&) = delete;
  CarelessServer& operator=(const CarelessServer&) = delete;
  ~CarelessServer() { server_.stop(); }

  bool is_empty() {
    const std::scoped_lock lock(mutex_);
    return objects_.empty();
  }

 private:
  std::mutex mutex_;
  int requests_ = 0;
  std::set<std::string> objects_;
  httplib::Server server_;
  std::jthread listener_;
};

TEST_F(Project, AServerThatIgnoresConditionsIsFoundOut) {
  for (const bool honours_one : {false, true}) {
    CarelessServer server(honours_one);
    expect_refusal(train("s3://team/r"),
                   honours_one ? "ignores If-Match" : "ignores If-None-Match");
    EXPECT_TRUE(server.is_empty());
  }
}

TEST_F(Project, WhatABucketCannotDoIsRefusedByName) {
  expect_refusal({"sweep", "run.toml", "--grid", "run.seed=1,2", "--dir", "s3://team/x"},
                 "a sweep cannot be kept in a bucket");
  const Outcome outcome = grappe(train("s3://me:secret@team/r"));
  EXPECT_EQ(outcome.code, 2);
  EXPECT_THAT(outcome.err, testing::Not(testing::HasSubstr("me:secret")));
  expect_refusal(train("s3://team/r"), "must begin with https://",
                 {{"AWS_ENDPOINT_URL=127.0.0.1:1"}});
  expect_refusal(train("s3://team/r"), "ends in the bucket's name",
                 {{"AWS_ENDPOINT_URL=http://127.0.0.1:1/team/"}});
  expect_refusal(train("s3:/team/r"), "Write s3:// for a bucket");
  expect_refusal({"prepare", "run.toml", "--out", "s3:/team/a.npy"}, "Write s3:// for a bucket");
  EXPECT_FALSE(std::filesystem::exists(at("s3:")));
  expect_refusal({"submit", "k8s", "run.toml", "--print", "--nodes", "1", "--image", "i", "--set",
                  "run.dir=s3://team/r"},
                 "the pods cannot read train.npy");
}

}  // namespace
}  // namespace grappe::test
