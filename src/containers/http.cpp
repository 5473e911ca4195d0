#include "containers/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <exception>

namespace bitmill {
namespace {

constexpr int kMostRedirects = 10;
constexpr Index kLargestIgnoredBody = 16 << 20;
constexpr long kConnectSeconds = 10;
constexpr long kPartialContent = 206;
constexpr long kTooManyRequests = 429;

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

// By the parser that also makes the connection, so that the two cannot disagree.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") fail("{:.100} is not an http or https address", url);
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// libcurl reads the usual proxy variables itself. These are the ones that only Python's clients do.
void apply_environment(CURL* curl, const std::string& origin) {
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    const std::string bundle = environment(name);
    if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
  const std::string proxy = environment("HTTP_PROXY");
  if (origin.starts_with("http:") && !proxy.empty() && environment("http_proxy").empty()) {
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy.c_str());
  }
}

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

struct Transfer {
  CURL* curl;
  Index start;
  const HttpClient::Receiver* receive;
  Index received = 0;
  std::exception_ptr error = nullptr;  // An exception cannot pass through libcurl.
};

// Taking less than is offered ends the transfer.
std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* erased) {
  auto& transfer = *static_cast<Transfer*>(erased);
  const long status = status_of(transfer.curl);
  try {
    if (status / 100 == 2) {
      const Index base = status == kPartialContent ? transfer.start : 0;
      (*transfer.receive)(base + transfer.received, {data, size});
    } else if (transfer.received > kLargestIgnoredBody) {
      fail("the server sent an endless page with HTTP status {}", status);
    }
    transfer.received += static_cast<Index>(size);
    return size;
  } catch (...) {
    transfer.error = std::current_exception();
    return 0;
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string url_escape(std::string_view text, bool keep_slashes) {
  const std::string_view kept = keep_slashes ? "-._~/" : "-._~";
  std::string escaped;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(code) != 0 || kept.contains(letter);
    escaped += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", code);
  }
  return escaped;
}

std::string HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(std::string endpoint, std::string token, long stall_seconds)
    : endpoint_(std::move(endpoint)),
      origin_(origin_of(endpoint_)),
      token_(std::move(token)),
      stall_seconds_(stall_seconds),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) fail("libcurl cannot start");
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  if (!std::ranges::all_of(token_, [](unsigned char code) { return std::isgraph(code) != 0; })) {
    fail("the access token has a space or an unprintable character in it");
  }
}

HttpResponse HttpClient::head(std::string_view path, std::string_view last_if) {
  return follow(path, {0, nullptr, last_if});
}

HttpResponse HttpClient::get(std::string_view path, Index start, const Receiver& receive) {
  return follow(path, {start, &receive, {}});
}

HttpResponse HttpClient::follow(std::string_view path, const Request& request) {
  std::string url = endpoint_ + std::string(path);
  HttpResponse earlier;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    HttpResponse response = exchange(url, request);
    for (const auto& [name, value] : earlier.headers) {
      if (name.starts_with("x-")) response.headers[name] = value;
    }
    char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || response.headers.contains(request.last_if)) return response;
    url = next;
    if (origin_.starts_with("https:") && !origin_of(url).starts_with("https:")) {
      fail("{} redirects to {}, which is not encrypted", origin_, origin_of(url));
    }
    earlier = std::move(response);
  }
  fail("{} redirects more than {} times", origin_, kMostRedirects);
}

HttpResponse HttpClient::exchange(const std::string& url, const Request& request) {
  CURL* curl = curl_.get();
  const std::string origin = origin_of(url);
  Transfer transfer{curl, request.start, request.receive};
  curl_easy_reset(curl);
  apply_environment(curl, origin);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "bitmill/" BITMILL_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds_);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.start > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.start).c_str());
  }
  if (has_token() && origin == origin_) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token_.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK) {
    throw NetworkError(fmt::format("{}: {}", origin, curl_easy_strerror(result)));
  }
  HttpResponse response{status_of(curl), {}};
  if (response.status / 100 == 5 || response.status == kTooManyRequests) {
    throw NetworkError(fmt::format("{}: HTTP status {}", origin, response.status));
  }
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    response.headers.emplace(lower_case(header->name), header->value);
  }
  return response;
}

}  // namespace bitmill
