// The network is measured once, and that result is written with each later set of worker figures.
#include "cluster/worker/worker_reporter.h"

#include "base/text.h"
#include "cluster/control/generation_files.h"
#include "cluster/worker/worker_main.h"
#include "health/sensors/links.h"
#include "io/system.h"

namespace grappe {

std::string WorkerReporter::name_of_worker(int rank) const {
  return worker_name(rank, assignment_.machine_of(rank).host);
}

void WorkerReporter::report_faulty_device(const std::string& reason) {
  link_.send(messages::DeviceFaulty{reason});
}

void WorkerReporter::report_straggler(const Straggler& straggler) {
  link_.send(messages::StragglerFound{straggler});
}

void WorkerReporter::report_network(RunLog& log, const std::string& transport, double bytes_per_s) {
  const bool is_local = assignment_.machines.size() == 1;
  // NCCL names a network even on a single machine, where it uses none.
  const std::string name =
      is_local && transport.starts_with("NCCL") ? "NCCL within one machine" : transport;
  const std::string warning =
      is_local ? "" : transport_warning(sysfs_root(), name, interface_.name);
  network_ = {
      .transport = name, .interface = interface_.name, .bytes_per_s = std::llround(bytes_per_s)};
  if (!warning.empty()) network_->warning = warning;
  log.add_event("network", network_);
  if (assignment_.is_first || !is_local) {
    note("network: {}, measured at {}/s", describe_route(name, interface_.name),
         format_bytes(std::llround(bytes_per_s)));
  }
  if (!warning.empty()) note("warning: {}", warning);
}

void WorkerReporter::report_workers(std::vector<WorkerMetrics> workers) {
  const GenerationMetrics figures{
      .generation = fence_.generation(), .network = network_, .workers = std::move(workers)};
  writing_.run([this, figures] { write_generation_metrics(fence_, figures); });
}

}  // namespace grappe
