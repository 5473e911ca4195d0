#include "base/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

namespace bitmill {

namespace fs = std::filesystem;

namespace {

fs::path with_suffix(fs::path path, const char* suffix) { return path += suffix; }

}  // namespace

void flush_to_disk(const fs::path& path) {
  if (fs::is_directory(path)) {
    for (const auto& entry : fs::directory_iterator(path)) flush_to_disk(entry.path());
  } else if (fsync(Descriptor(path, O_RDONLY).number()) != 0) {
    fail_with_errno(path, "write");
  }
}

fs::path part_path(const fs::path& whole, Index index, Index count) {
  if (count == 1) return whole;
  return whole.parent_path() / fmt::format("{}-{:05}-of-{:05}{}", whole.stem().string(), index + 1,
                                           count, whole.extension().string());
}

Index bytes_on_disk(const fs::path& path) {
  constexpr Index kBlockBytes = 512;
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return 0;
  Index bytes = status.st_blocks * kBlockBytes;
  if (!S_ISDIR(status.st_mode)) return bytes;
  for (const auto& entry : fs::directory_iterator(path)) bytes += bytes_on_disk(entry.path());
  return bytes;
}

void require_free_space(const fs::path& path, Index bytes) {
  std::error_code unknown;  // Some file systems do not say; the space then reads as unlimited.
  const auto free_bytes = fs::space(path, unknown).available;
  if (bytes > 0 && free_bytes < static_cast<std::uintmax_t>(bytes)) {
    throw Setback(fmt::format("{}: needs {} bytes, and the disk has {} free", path.string(), bytes,
                              free_bytes));
  }
}

StagedOutput::StagedOutput(const fs::path& target, bool replace, Leftovers leftovers)
    : target_(target.has_filename() ? target : target.parent_path()),
      folder_(with_suffix(target_, ".partial")),
      replace_(replace),
      leftovers_(leftovers) {
  if (target_.filename().empty() || target_.filename() == "." || target_.filename() == "..") {
    fail("{}: the output needs a name of its own", target.string());
  }
  check_target(target_);
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) fail("{}: cannot create: {}", folder_.string(), error.message());
  lock_.emplace(folder_, O_RDONLY);
  if (flock(lock_->number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("{}: another run is writing it", target_.string());
  }
  if (leftovers_ == Leftovers::kDiscard) clear();
}

StagedOutput::~StagedOutput() {
  if (leftovers_ == Leftovers::kDiscard) clear();
  std::error_code not_empty;
  fs::remove(folder_, not_empty);
}

void StagedOutput::clear() const {
  std::error_code ignored;
  fs::remove_all(scratch_path(), ignored);  // First, because it vouches for the result.
  for (const auto& entry : fs::directory_iterator(folder_, ignored)) {
    if (entry.path().native().starts_with(path().native())) fs::remove_all(entry.path(), ignored);
  }
}

void StagedOutput::check_target(const fs::path& target) const {
  if (!fs::exists(target)) return;
  if (!replace_) fail("{}: already exists; use --force to replace it", target.string());
  if (fs::is_directory(target)) {
    // A slip of -o must not delete a folder of other things.
    if (!fs::is_empty(target) && !fs::exists(target / "config.json")) {
      fail("{}: a folder that holds no model is never replaced", target.string());
    }
  } else if (!fs::is_regular_file(target)) {
    fail("{}: not a regular file", target.string());
  }
}

void StagedOutput::split(Index count) {
  parts_ = count;
  for (Index i = 0; i < parts_; ++i) check_target(part_path(target_, i, parts_));
}

fs::path StagedOutput::commit() {
  split(parts_);  // The target may have appeared while the work ran.
  return move_result("");
}

fs::path StagedOutput::reject() { return move_result(".rejected"); }

fs::path StagedOutput::move_result(const char* suffix) {
  const auto target_of = [&](Index i) {
    return with_suffix(part_path(target_, i, parts_), suffix);
  };
  for (Index i = 0; i < parts_; ++i) flush_to_disk(part_path(path(), i, parts_));
  // Readers start from the first part, so it goes first and comes last: old and new never mix.
  if (parts_ > 1 && fs::is_regular_file(target_of(0))) fs::remove(target_of(0));
  for (Index i = parts_ - 1; i >= 0; --i) {
    const fs::path part = part_path(path(), i, parts_);
    const fs::path target = target_of(i);
    // Only a file can be renamed over another. Anything else first makes way.
    if (fs::exists(target) && (fs::is_directory(target) || fs::is_directory(part))) {
      fs::remove_all(scratch_path());
      fs::rename(target, scratch_path());
    }
    fs::rename(part, target);
  }
  return target_of(0);
}

OutputFile::OutputFile(fs::path path, Existing contents)
    : path_(std::move(path)),
      file_(path_, O_WRONLY | O_CREAT | (contents == Existing::kKeep ? 0 : O_TRUNC)) {}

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
  require_free_space(path_, size - bytes_on_disk(path_));
  if (ftruncate(file_.number(), size) != 0) fail_with_errno(path_, "write");
}

void OutputFile::start_flush() const {
#ifdef __linux__
  sync_file_range(file_.number(), 0, 0, SYNC_FILE_RANGE_WRITE);  // `flush` reports any failure.
#endif
}

void OutputFile::flush() const {
  if (fsync(file_.number()) != 0) fail_with_errno(path_, "write");
}

void write_file(const fs::path& path, std::string_view contents) {
  OutputFile(path).write_at(0, std::as_bytes(std::span(contents)));
}

}  // namespace bitmill
