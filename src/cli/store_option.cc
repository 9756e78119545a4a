// The URL is checked here, so that an error names --store rather than the run file's key.
#include "cli/store_option.h"

#include "base/error.h"
#include "config/store_url.h"

namespace grappe::cli {

std::vector<std::string> with_store(std::vector<std::string> overrides,
                                    const std::optional<std::string>& store) {
  if (!store) return overrides;
  if (store->find('@') != std::string::npos)
    reject("--store takes no credentials. Put them in a file, and name it in cluster.credentials");
  if (store != "embedded" && !parse_store_url(*store))
    reject("--store \"{}\" is no URL such as etcd://host:2379,host:2379 (etcds:// for TLS)",
           *store);
  overrides.push_back("cluster.store=" + *store);
  return overrides;
}

}  // namespace grappe::cli
