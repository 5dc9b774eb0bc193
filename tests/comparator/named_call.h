// A call that has only a name and what a test adds, for the rules that go by names.
#pragma once

#include <string>

#include "probe/v1/record.pb.h"
#include "tests/support.h"

namespace probe {

// An operator if the name has "::", and one of torch's APIs otherwise. `more` is in text format.
inline v1::Call NamedCall(const std::string& name, const std::string& more = "") {
  auto call = FromText<v1::Call>(more);
  const bool is_operator = name.find("::") != std::string::npos;
  if (call.kind() == v1::Call::KIND_UNSPECIFIED) {
    call.set_kind(is_operator ? v1::Call::KIND_OPERATOR : v1::Call::KIND_FUNCTION);
  }
  call.mutable_op()->mutable_name()->set_text(name);
  return call;
}

}  // namespace probe
