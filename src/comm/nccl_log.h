// Finds out from NCCL's log which network it uses between machines, since no NCCL call reports it.
#pragma once

#include <istream>
#include <string>

namespace grappe {

std::string describe_nccl(std::istream& log);

}  // namespace grappe
