#pragma once

#include <cstddef>
#include <deque>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "base/output.h"
#include "containers/tensor.h"

namespace bitmill {

// Files that are laid out in full before any value is known, so that rows can be written in any
// order and from any thread. Rows that are never written are zero.
class TensorWriter {
 public:
  TensorWriter(const TensorWriter&) = delete;
  TensorWriter& operator=(const TensorWriter&) = delete;
  virtual ~TensorWriter() = default;

  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  // The first file, and the size of all together.
  const std::filesystem::path& path() const { return path_; }
  Index bytes() const { return bytes_; }

  void write_rows(std::size_t tensor_index, Index first_row, std::span<const std::byte> rows) const;
  // Returns once all that has been written would outlast a power cut.
  void flush() const;
  void start_flush(std::size_t tensor_index) const {
    files_[slots_[tensor_index].file].start_flush();
  }
  // Whether all its files were there already, in the right size. What they held is then kept.
  bool resumes() const { return resumes_; }

  // The tensors as the files hold them whenever they are read. A trellis is one row.
  std::vector<Tensor> read_back() const;

 protected:
  explicit TensorWriter(std::vector<TensorInfo> tensors) : tensors_(std::move(tensors)) {}

  // The runs of tensors that hold at most `limit` bytes each, or a single tensor. Zero: one run.
  std::vector<std::span<const TensorInfo>> divide(Index limit) const;
  // Creates the file for the next `count` tensors, each padded to `alignment` as `header` is.
  void add_file(const std::filesystem::path& path, std::string_view header, std::size_t count,
                Index alignment);

 private:
  struct Slot {
    std::size_t file;
    Index offset;
  };

  std::vector<TensorInfo> tensors_;
  std::vector<Slot> slots_;
  std::deque<OutputFile> files_;
  std::filesystem::path path_;
  Index bytes_ = 0;
  Index holes_ = 0;
  bool resumes_ = true;
};

// One file without a header, for tensors on their way to another.
class ScratchWriter : public TensorWriter {
 public:
  ScratchWriter(const std::filesystem::path& path, std::vector<TensorInfo> tensors)
      : TensorWriter(std::move(tensors)) {
    add_file(path, "", this->tensors().size(), 64);
  }
};

// Writes all of `source` as tensor `index`, in parallel and a few rows at a time: byte for byte if
// the formats are the same, else rounded to the slot's float format. Fails on a value that is not
// finite or would not stay so.
void copy_tensor(const Tensor& source, const TensorWriter& writer, std::size_t index);

}  // namespace bitmill
