// Reads the few pickle opcodes that torch.save uses for a tensor, as data. Nothing is ever looked
// up or called: a global is a name, and a call is a pair of that name and its arguments.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace probe {

// Its items may lead back to itself, so walk it only to a fixed depth.
struct PickleObject {
  enum class Kind {
    kNone,
    kInteger,  // A bool too. One that does not fit 64 bits is kNone.
    kText,
    kSequence,    // A tuple or a list; or a dict, as its keys and values in turn.
    kGlobal,      // `text` is "module.name".
    kCall,        // `text` names the global, and `items` are its arguments.
    kPersistent,  // `items` are those of the persistent id.
  };
  Kind kind = Kind::kNone;
  int64_t integer = 0;
  std::string text;
  std::vector<const PickleObject*> items;
};

class PickleReader {
 public:
  PickleReader();
  ~PickleReader();

  // Reads one pickle off the front of `bytes`. The result lives as long as this reader.
  // InvalidArgument for another opcode, a global that is not `allowed`, or too many objects.
  absl::StatusOr<const PickleObject*> Read(std::string_view& bytes,
                                           absl::FunctionRef<bool(std::string_view)> allowed);

 private:
  class Machine;
  std::vector<std::unique_ptr<PickleObject>> objects_;
};

}  // namespace probe
