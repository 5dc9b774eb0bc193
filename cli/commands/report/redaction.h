// Takes out of a report what its reader has no need to know: where the user's files lie, and the
// strings in the user's code, which may be tokens or passwords.
#pragma once

#include <string>
#include <string_view>

#include "probe/v1/query.pb.h"

namespace probe {

// A line of Python with the contents of its strings, and its comment, left out.
std::string WithoutLiterals(std::string_view line);

class Redaction {
 public:
  // With `off`, everything is left as it is.
  explicit Redaction(bool off) : off_(off) {}

  // Takes the folder of the outermost script as the root of relative paths, unless there is one.
  void Learn(const google::protobuf::RepeatedPtrField<v1::Frame>& stack);

  // A path under the root or in an installed package is made relative to that. Of any other
  // absolute path only the last part stays. A line's number may follow the path.
  std::string Path(std::string_view path) const;

  v1::GetCallResponse Call(v1::GetCallResponse found) const;

 private:
  const bool off_;
  std::string root_;  // Ends in a slash.
};

}  // namespace probe
