#include "containers/download.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <optional>

#include "base/mapped_file.h"
#include "base/output.h"
#include "base/progress.h"

namespace bitmill {

namespace fs = std::filesystem;

namespace {

constexpr Index kSmallestReportedFile = 8 << 20;

class Download {
 public:
  Download(HttpClient& client, const RemoteFile& remote, const fs::path& path)
      : client_(client),
        remote_(remote),
        file_(path, OutputFile::Existing::kKeep),
        done_(static_cast<Index>(fs::file_size(path))) {
    require_free_space(path, remote.size - done_);
    if (remote.size - done_ >= kSmallestReportedFile) {
      progress_.emplace("Downloading " + remote.label, static_cast<double>(remote.size - done_));
    }
  }

  void finish() {
    while (done_ < remote_.size) with_retries([&] { advance(); });
  }

 private:
  // A connection that breaks after bringing something new does not count as a failure.
  void advance() {
    const Index start = done_;
    try {
      const HttpResponse response = client_.get(
          remote_.path, start, [&](Index offset, std::string_view piece) { store(offset, piece); });
      if (!response.ok()) fail("{} answers with HTTP status {}", client_.origin(), response.status);
    } catch (const NetworkError&) {
      if (done_ == start) throw;
    }
    if (done_ == start) fail("the server sent only {} of {} bytes", done_, remote_.size);
  }

  void store(Index offset, std::string_view piece) {
    const Index end = offset + std::ssize(piece);
    if (end > remote_.size)
      fail("the server sent more than the {} bytes it announced", remote_.size);
    file_.write_at(offset, std::as_bytes(std::span(piece)));
    if (end <= done_) return;
    if (progress_) progress_->advance(static_cast<double>(end - done_));
    done_ = end;
  }

  HttpClient& client_;
  const RemoteFile& remote_;
  OutputFile file_;
  Index done_;
  std::optional<Progress> progress_;
};

// Leaves nothing behind if the checksum is wrong.
bool complete(HttpClient& client, const RemoteFile& remote, const fs::path& partial) {
  Download(client, remote, partial).finish();
  if (remote.sha256.empty() || sha256_of(partial) == remote.sha256) return true;
  fs::remove(partial);
  return false;
}

}  // namespace

void download(HttpClient& client, const RemoteFile& remote, const fs::path& target) {
  const fs::path partial = target.string() + ".incomplete";
  if (fs::exists(partial) && std::cmp_greater(fs::file_size(partial), remote.size)) {
    fs::remove(partial);
  }
  // The fault may be in what an earlier run left, so a resumed download gets a second chance.
  const bool is_resumed = fs::exists(partial);
  if (!complete(client, remote, partial) && !(is_resumed && complete(client, remote, partial))) {
    fail("the download is damaged: its SHA-256 is not {}", remote.sha256);
  }
  flush_to_disk(partial);
  fs::rename(partial, target);
}

std::string sha256_of(const fs::path& path) {
  constexpr std::size_t kStep = 4 << 20;
  const MappedFile file(path);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(),
                                                                      EVP_MD_CTX_free);
  if (!state || EVP_DigestInit(state.get(), EVP_sha256()) != 1) fail("libcrypto has no SHA-256");
  for (auto rest = file.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min(kStep, rest.size()));
    EVP_DigestUpdate(state.get(), piece.data(), piece.size());
    file.release(piece);
    rest = rest.subspan(piece.size());
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace bitmill
