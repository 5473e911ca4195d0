#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "containers/download.h"
#include "containers/json_file.h"
#include "support/support.h"

namespace bitmill {

// Answers HTTP requests on a loopback port, one at a time.
class MockServer {
 public:
  struct Request {
    std::string method;
    std::string path;
    std::string authorization;
    std::size_t start = 0;  // Of the range.
  };
  struct Reply {
    int status = 200;  // Zero hangs up.
    std::string headers{};
    std::string body{};
    std::size_t cut_after = std::string::npos;
  };

  explicit MockServer(std::function<Reply(const Request&)> answer) : answer_(std::move(answer)) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(socket_, generic, size) != 0 || listen(socket_, 8) != 0 ||
        getsockname(socket_, generic, &size) != 0) {
      fail("cannot listen on the loopback interface");
    }
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
        serve(client);
      }
    });
  }
  MockServer(const MockServer&) = delete;
  MockServer& operator=(const MockServer&) = delete;
  ~MockServer() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  const std::string& url() const { return url_; }
  // Those since the last call.
  std::vector<Request> take_requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  static Request receive(int client) {
    std::string text;
    for (char letter = 0; !text.ends_with("\r\n\r\n") && recv(client, &letter, 1, 0) == 1;) {
      text += letter;
    }
    const auto after = [&](const std::string& mark) {
      const std::size_t at = text.find(mark);
      const std::string rest = at == std::string::npos ? "" : text.substr(at + mark.size());
      return rest.substr(0, rest.find('\r'));
    };
    Request request;
    std::istringstream(text) >> request.method >> request.path;
    request.authorization = after("Authorization: ");
    std::istringstream(after("Range: bytes=")) >> request.start;
    return request;
  }

  void serve(int client) {
    const Request request = receive(client);
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    const Reply reply = answer_(request);
    if (reply.status == 0) return;
    const std::string text =
        fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
                    reply.status, reply.body.size(), reply.headers,
                    request.method == "HEAD" ? "" : reply.body.substr(0, reply.cut_after));
    send(client, text.data(), text.size(), MSG_NOSIGNAL);
  }

  std::function<Reply(const Request&)> answer_;
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  std::string url_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

// A hub with one model, "owner/model". As on the real one, weights come by a redirect from a second
// server. While it exists, the environment points at it and at an empty cache, and at nothing else.
class MockHub {
 public:
  using Request = MockServer::Request;
  using Reply = MockServer::Reply;

  MockHub() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
          "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
          "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"}) {
      set_variable(name, "");
    }
    set_variable("HF_HOME", home.path());
    set_variable("HF_ENDPOINT", front.url());
  }
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub() {
    for (const auto& [name, value] : saved_) assign(name, value);
  }

  // An empty value removes it.
  void set_variable(const std::string& name, const std::string& value) {
    saved_.emplace(name, environment(name.c_str()));
    assign(name, value);
  }

  std::string id_of(const std::string& file) const {
    const std::string sum = sha256_of(scratch_.write("hashed", files.at(file)));
    return is_large(file) ? sum : sum.substr(0, 40);
  }

  Reply answer(const Request& request) const {
    if (request.path.starts_with("/api/models/owner/model/revision/")) {
      Json listing = {{"sha", commit}};
      for (const auto& [name, bytes] : files) listing["siblings"].push_back({{"rfilename", name}});
      return {200, "", listing.dump()};
    }
    const std::string prefix = "/owner/model/resolve/" + commit + "/";
    if (!request.path.starts_with(prefix)) return {401};
    const std::string file = request.path.substr(prefix.size());
    const std::string& bytes = files.at(file);
    if (!is_large(file)) return {200, fmt::format("ETag: W/\"{}\"\r\n", id_of(file)), bytes};
    return {302,
            fmt::format("Location: {}/{}\r\nX-Linked-ETag: \"{}\"\r\nX-Linked-Size: {}\r\n",
                        storage.url(), file, id_of(file), bytes.size()),
            "Found"};
  }

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files;
  // Each may change a reply before it is sent.
  std::function<void(const Request&, Reply&)> alter_front = [](const Request&, Reply&) {};
  std::function<void(const Request&, Reply&)> alter_storage = alter_front;
  TempFolder home;

  MockServer front{[this](const Request& request) {
    Reply reply = answer(request);
    alter_front(request, reply);
    return reply;
  }};
  MockServer storage{[this](const Request& request) {
    Reply reply{request.start > 0 ? 206 : 200, "",
                files.at(request.path.substr(1)).substr(request.start)};
    alter_storage(request, reply);
    return reply;
  }};

 private:
  static bool is_large(const std::string& file) { return file.ends_with(".safetensors"); }
  static void assign(const std::string& name, const std::string& value) {
    if (value.empty()) {
      unsetenv(name.c_str());
    } else {
      setenv(name.c_str(), value.c_str(), 1);
    }
  }

  TempFolder scratch_;
  std::map<std::string, std::string> saved_;
};

}  // namespace bitmill
