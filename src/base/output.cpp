#include "base/output.h"

#include <sys/file.h>

namespace bitmill {

namespace fs = std::filesystem;

namespace {

fs::path with_suffix(fs::path path, const char* suffix) { return path += suffix; }

// A rename can reach the disk before the data does, which a power cut would turn into a bad file.
void flush(const fs::path& path) {
  if (fs::is_directory(path)) {
    for (const auto& entry : fs::directory_iterator(path)) flush(entry.path());
  } else if (fsync(Descriptor(path, O_RDONLY).number()) != 0) {
    fail_with_errno(path, "write");
  }
}

}  // namespace

StagedOutput::StagedOutput(const fs::path& target, bool replace)
    : target_(target.has_filename() ? target : target.parent_path()),
      folder_(with_suffix(target_, ".partial")),
      replace_(replace) {
  if (target_.filename().empty() || target_.filename() == "." || target_.filename() == "..") {
    fail("{}: the output needs a name of its own", target.string());
  }
  check_target();
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) fail("{}: cannot create: {}", folder_.string(), error.message());
  lock_.emplace(folder_, O_RDONLY);
  if (flock(lock_->number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("{}: another run is writing it", target_.string());
  }
  clear();
}

StagedOutput::~StagedOutput() {
  clear();
  std::error_code not_empty;
  fs::remove(folder_, not_empty);
}

void StagedOutput::clear() const {
  std::error_code ignored;
  fs::remove_all(path(), ignored);
  fs::remove_all(scratch_path(), ignored);
}

void StagedOutput::check_target() const {
  if (!fs::exists(target_)) return;
  if (!replace_) fail("{}: already exists; use --force to replace it", target_.string());
  if (fs::is_directory(target_)) {
    // A slip of -o must not delete a folder of other things.
    if (!fs::is_empty(target_) && !fs::exists(target_ / "config.json")) {
      fail("{}: a folder that holds no model is never replaced", target_.string());
    }
  } else if (!fs::is_regular_file(target_)) {
    fail("{}: not a regular file", target_.string());
  }
}

void StagedOutput::commit() {
  check_target();
  move_result_to(target_);
}

fs::path StagedOutput::reject() {
  fs::path kept = with_suffix(target_, ".rejected");
  move_result_to(kept);
  return kept;
}

void StagedOutput::move_result_to(const fs::path& target) {
  flush(path());
  // Only a file can be renamed over another. Anything else first makes way, into the scratch place.
  if (fs::exists(target) && (fs::is_directory(target) || fs::is_directory(path()))) {
    fs::remove_all(scratch_path());
    fs::rename(target, scratch_path());
  }
  fs::rename(path(), target);
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), file_(path_, O_WRONLY | O_CREAT | O_TRUNC) {}

void OutputFile::write_at(Index offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.number(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno(path_, "write");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void OutputFile::reserve(Index size) const {
  const auto free_bytes = fs::space(path_).available;
  if (free_bytes < static_cast<std::uintmax_t>(size)) {
    fail("{}: needs {} bytes, and the disk has {} free", path_.string(), size, free_bytes);
  }
  if (ftruncate(file_.number(), size) != 0) fail_with_errno(path_, "write");
}

}  // namespace bitmill
