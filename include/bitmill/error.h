#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace bitmill {

// Something that the user can put right: a bad file, option or environment.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An option that does not exist, has a wrong value, or does not go with another.
class UsageError : public Error {
 public:
  using Error::Error;
};

// The input is sound, but the disk is full or the job was stopped. Unfinished work is kept.
class Setback : public Error {
 public:
  using Error::Error;
};

}  // namespace bitmill
#pragma GCC visibility pop
