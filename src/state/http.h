#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/error.h"

namespace grappe {

struct HttpRequest {
  std::string url;
  std::string token{};  // sent to the URL's own host only, not to where it redirects
  int64_t first_byte = 0;
  // Takes the body of a 2xx answer, piece by piece, with the status. Without it the request is
  // HEAD.
  std::function<void(long status, std::string_view)> on_body{};
};

struct HttpResponse {
  long status = 0;
  // By lower-case name: the last answer's, and the x- headers of the redirects before it.
  std::map<std::string, std::string> headers;
};

// Slashes stay as they are.
std::string escape_url_path(const std::string& path);

HttpResponse send_request(const HttpRequest& request);

}  // namespace grappe
