// Gives each process group its own mesh of sockets.
#include "comm/tcp/tcp_transport.h"

#include "comm/tcp/socket_mesh.h"
#include "comm/tcp/tcp_communicator.h"

namespace grappe {
namespace {

class TcpTransport : public Transport {
 public:
  TcpTransport(Rendezvous& rendezvous, TcpOptions options)
      : rendezvous_(rendezvous), options_(std::move(options)) {}

  std::unique_ptr<Communicator> connect(const ProcessGroupInfo& group) override {
    return std::make_unique<TcpCommunicator>(
        group, connect_mesh(rendezvous_, group, options_.address, options_.connect_deadline),
        options_.deadline);
  }

  std::string describe() const override { return "TCP sockets"; }
  void free_device() override {}  // its transfers run on the host

 private:
  Rendezvous& rendezvous_;
  TcpOptions options_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(Rendezvous& rendezvous, TcpOptions options) {
  return std::make_unique<TcpTransport>(rendezvous, std::move(options));
}

}  // namespace grappe
