#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/numbers.h"

namespace bitmill {

// A failure that may pass: no connection, a broken one, or a server that is in trouble.
class NetworkError : public Error {
 public:
  using Error::Error;
};

// Empty if the variable is not set.
std::string environment(const char* name);

// Escapes all but letters, digits, "-._~" and, if asked, slashes.
std::string url_escape(std::string_view text, bool keep_slashes);

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // Names are in lower case.

  bool ok() const { return status / 100 == 2; }
  std::string header(std::string_view name) const;  // Empty if absent.
};

// Requests to one server, through the proxies that the environment names. Redirects are followed,
// and the token goes only to the endpoint's own scheme, host and port.
class HttpClient {
 public:
  // Takes a piece of the body, and its position in the whole resource.
  using Receiver = std::function<void(Index offset, std::string_view piece)>;

  HttpClient(std::string endpoint, std::string token, long stall_seconds);

  // The scheme, host and port, without any password: for messages.
  const std::string& origin() const { return origin_; }
  bool has_token() const { return !token_.empty(); }

  // Stops at a redirect that has the header `last_if`. The headers are those of every response on
  // the way whose names start with "x-", the first of each, and the last response's.
  HttpResponse head(std::string_view path, std::string_view last_if);
  // Asks for the bytes from `start` on, though a server may send them all. Only the body of a
  // successful response is received.
  HttpResponse get(std::string_view path, Index start, const Receiver& receive);

 private:
  struct Request {
    Index start = 0;
    const Receiver* receive = nullptr;  // Null for HEAD.
    std::string_view last_if;
  };
  HttpResponse follow(std::string_view path, const Request& request);
  HttpResponse exchange(const std::string& url, const Request& request);

  std::string endpoint_;
  std::string origin_;
  std::string token_;
  long stall_seconds_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace bitmill
