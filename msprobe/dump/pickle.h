// Reads a binary pickle as data. Nothing is ever looked up or called: a global is a name, and a
// call is a pair of that name and its arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace probe {

// Its items may lead back to itself, so walk it only to a fixed depth.
struct PickleObject {
  enum class Kind {
    kNone,
    kInteger,  // One that does not fit 64 bits is kBytes.
    kBoolean,  // `integer` is 0 or 1.
    kReal,
    kText,
    kBytes,
    kSequence,    // A tuple, a list or a set.
    kDict,        // `items` are its keys and values in turn.
    kGlobal,      // `text` is "module.name".
    kCall,        // `text` names the function or the class, and `items` are its arguments.
    kPersistent,  // `items` are those of the persistent id.
  };

  // The value under that key of a dict, or that attribute of an object. Null if there is none.
  const PickleObject* Find(std::string_view key) const;
  // The keys and values in turn of a dict, or of a subclass such as OrderedDict. Otherwise empty.
  const std::vector<const PickleObject*>& Entries() const;

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<const PickleObject*> items;
  // For a call: the dict or the list of what was then put into its result, and the state that this
  // was given. Either may be null.
  PickleObject* contents = nullptr;
  const PickleObject* state = nullptr;
};

struct PickleLimits {
  // An opcode takes up to about 150 bytes of memory, beside its text.
  int64_t opcodes = 0;
  size_t text_bytes = 0;
  // Whether the pickle may name that global. Null: it may name any.
  bool (*allows)(std::string_view global) = nullptr;
};

class PickleReader {
 public:
  explicit PickleReader(const PickleLimits& limits) : limits_(limits) {}
  PickleReader(const PickleReader&) = delete;
  PickleReader& operator=(const PickleReader&) = delete;

  // Reads one pickle off the front of `bytes`. The result lives as long as this reader.
  // InvalidArgument if it is malformed, has an opcode of the text protocols, or exceeds the limits.
  absl::StatusOr<const PickleObject*> Read(std::string_view& bytes);

  // All that have been read, whether or not a result leads to them.
  const std::deque<PickleObject>& objects() const { return objects_; }

 private:
  class Machine;
  const PickleLimits limits_;
  std::deque<PickleObject> objects_;
};

}  // namespace probe
