// Errors that name the op. They reach Python as ValueError and IndexError: see boundary.h.
#pragma once

#include <sstream>
#include <stdexcept>

namespace torchops {

class Checks {
 public:
  explicit constexpr Checks(const char* op) : op_(op) {}

  template <class Error = std::invalid_argument, class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) const {
    std::ostringstream message;
    message.precision(15);
    message << "torchops." << op_ << ": ";
    (message << ... << parts);
    throw Error(message.str());
  }

  // The parts are formatted only on failure: pass values, never built strings.
  template <class... Parts>
  void operator()(bool ok, const Parts&... parts) const {
    if (!ok) fail(parts...);
  }

  template <class... Parts>
  void index(bool ok, const Parts&... parts) const {
    if (!ok) fail<std::out_of_range>(parts...);
  }

 private:
  const char* op_;
};

}  // namespace torchops
