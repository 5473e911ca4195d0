#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <thread>

#include "containers/http.h"

namespace bitmill {

// Repeats `action` after a NetworkError, a few times and with growing pauses.
template <class Action>
decltype(auto) with_retries(const Action& action) {
  constexpr std::chrono::milliseconds kLongestPause(2000);
  for (std::chrono::milliseconds pause(250); pause <= kLongestPause; pause *= 2) {
    try {
      return action();
    } catch (const NetworkError&) {
      std::this_thread::sleep_for(pause);
    }
  }
  return action();
}

struct RemoteFile {
  std::string path;   // Below the client's endpoint.
  std::string label;  // For the progress report.
  Index size = 0;
  std::string sha256;  // In lower-case hexadecimal; empty if unknown.
};

// Downloads into `TARGET.incomplete`, going on from whatever an earlier try left there, and renames
// that once its size and checksum are right. The caller keeps other writers away.
void download(HttpClient& client, const RemoteFile& remote, const std::filesystem::path& target);

std::string sha256_of(const std::filesystem::path& path);

}  // namespace bitmill
