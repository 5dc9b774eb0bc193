#include "msprobe/dump/pickle.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace probe {
namespace {

using Kind = PickleObject::Kind;

constexpr size_t kMaxGlobalBytes = 1024;
constexpr size_t kMaxArguments = 64;

}  // namespace

// After the first error every operation is harmless, and gives None.
class PickleReader::Machine {
 public:
  Machine(PickleReader& reader, std::string_view& bytes)
      : reader_(reader), limits_(reader.limits_), bytes_(bytes) {}

  absl::StatusOr<const PickleObject*> Run() {
    for (int64_t i = 0; i < limits_.opcodes && status_.ok(); ++i) {
      const auto opcode = static_cast<unsigned char>(Number(1));
      if (opcode != '.') {
        Do(opcode);
      } else if (const PickleObject* result = Pop(); status_.ok()) {
        return result;
      }
    }
    Fail("has too many objects");
    return status_;
  }

 private:
  void Do(unsigned char opcode) {
    switch (opcode) {
      case 0x80:  // PROTO
      case 0x95:  // FRAME
        Take(opcode == 0x80 ? 1 : 8);
        return;
      case 'N':  // NONE
        return Push({});
      case 'G':  // BINFLOAT, which alone is big-endian
        return Push(
            {.kind = Kind::kReal, .real = std::bit_cast<double>(__builtin_bswap64(Number(8)))});
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return Push({Kind::kBoolean, opcode == 0x88});
      case 'K':  // BININT1
      case 'M':  // BININT2
        return Push({Kind::kInteger, static_cast<int64_t>(Number(opcode == 'K' ? 1 : 2))});
      case 'J':  // BININT
        return PushSigned(4);
      case 0x8a:  // LONG1
        return PushSigned(Number(1));
      case 0x8b:  // LONG4
        return PushSigned(Number(4));
      case 'U':   // SHORT_BINSTRING
      case 0x8c:  // SHORT_BINUNICODE
        return PushText(Kind::kText, 1);
      case 'T':  // BINSTRING
      case 'X':  // BINUNICODE
        return PushText(Kind::kText, 4);
      case 0x8d:  // BINUNICODE8
        return PushText(Kind::kText, 8);
      case 'C':  // SHORT_BINBYTES
      case 'B':  // BINBYTES
        return PushText(Kind::kBytes, opcode == 'C' ? 1 : 4);
      case 0x8e:  // BINBYTES8
      case 0x96:  // BYTEARRAY8
        return PushText(Kind::kBytes, 8);
      case '(':  // MARK
        return marks_.push_back(stack_.size());
      case '0':  // POP
      case '1':  // POP_MARK
        PopMany(opcode == '0' ? 1 : SinceMark());
        return;
      case ')':   // EMPTY_TUPLE
      case ']':   // EMPTY_LIST
      case 0x8f:  // EMPTY_SET
        return Push({Kind::kSequence});
      case '}':  // EMPTY_DICT
        return Push({Kind::kDict});
      case 0x91:  // FROZENSET
      case 't':   // TUPLE
        return Push({.kind = Kind::kSequence, .items = PopMany(SinceMark())});
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87:  // TUPLE3
        return Push({.kind = Kind::kSequence, .items = PopMany(opcode - 0x84)});
      case 'a':  // APPEND
        return Extend(Kind::kSequence, 1);
      case 'e':   // APPENDS
      case 0x90:  // ADDITEMS
        return Extend(Kind::kSequence, SinceMark());
      case 's':  // SETITEM
        return Extend(Kind::kDict, 2);
      case 'u':  // SETITEMS
        return Extend(Kind::kDict, SinceMark());
      case 'q':  // BINPUT
      case 'r':  // LONG_BINPUT
        return Remember(Number(opcode == 'q' ? 1 : 4));
      case 0x94:  // MEMOIZE
        return Remember(memo_.size());
      case 'h':  // BINGET
      case 'j':  // LONG_BINGET
        return Recall(Number(opcode == 'h' ? 1 : 4));
      case 'c': {  // GLOBAL
        const std::string module = Line();
        return PushGlobal(module, Line());
      }
      case 0x93: {  // STACK_GLOBAL
        const std::string_view name = Pop()->text;
        return PushGlobal(Pop()->text, name);
      }
      case 'Q':  // BINPERSID
        return Push({.kind = Kind::kPersistent, .items = PopArguments()});
      case 0x92:  // NEWOBJ_EX, whose keyword arguments are dropped
        Pop();
        return PushCall();
      case 'R':   // REDUCE
      case 0x81:  // NEWOBJ
        return PushCall();
      case 'b': {  // BUILD
        const PickleObject* state = Pop();
        stack_.emplace_back(Pop())->state = state;
        return;
      }
      default:
        Fail(absl::StrFormat("is damaged, or has the unsupported opcode 0x%02x", opcode));
    }
  }

  void Fail(std::string_view problem) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat("its pickle ", problem)));
  }

  std::string_view Take(size_t size) {
    if (size > bytes_.size()) Fail("is cut short");
    const std::string_view taken = bytes_.substr(0, size);
    bytes_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t Number(size_t size) {
    uint64_t number = 0;
    Take(size).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

  std::string Text(size_t size) {
    if (size > limits_.text_bytes) Fail("has a text that is too long, or is cut short");
    return std::string(Take(std::min(size, limits_.text_bytes)));
  }

  std::string Line() {
    std::string line = Text(bytes_.find('\n'));
    Take(1);
    return line;
  }

  PickleObject* Make(PickleObject object) {
    return &reader_.objects_.emplace_back(std::move(object));
  }

  void Push(PickleObject object) { stack_.push_back(Make(std::move(object))); }

  // The text follows its length, which takes that many bytes.
  void PushText(Kind kind, size_t length_bytes) {
    Push({.kind = kind, .text = Text(Number(length_bytes))});
  }

  void PushCall() {
    std::vector<const PickleObject*> arguments = PopArguments();
    const PickleObject* function = Pop();
    // A method is itself the result of a call, of getattr.
    if (function->kind != Kind::kGlobal && function->kind != Kind::kCall) {
      return Fail("calls what is no function");
    }
    Push({.kind = Kind::kCall, .text = function->text, .items = std::move(arguments)});
  }

  void PushSigned(size_t size) {
    if (size > sizeof(uint64_t)) return Push({.kind = Kind::kBytes, .text = Text(size)});
    const uint64_t bits = Number(size);
    const size_t unused = size == 0 ? 0 : 64 - 8 * size;
    Push({Kind::kInteger, static_cast<int64_t>(bits << unused) >> unused});
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > kMaxGlobalBytes) return Fail("has a name that is too long");
    const std::string global = absl::StrCat(module, ".", name);
    if (limits_.allows != nullptr && !limits_.allows(global)) {
      Fail(absl::StrCat("names ", global, ", which no plain tensor needs"));
    }
    Push({.kind = Kind::kGlobal, .text = global});
  }

  PickleObject* Pop() {
    if (stack_.empty()) return Fail("is malformed"), Make({});
    PickleObject* top = stack_.back();
    stack_.pop_back();
    return top;
  }

  std::vector<const PickleObject*> PopMany(size_t count) {
    std::vector<const PickleObject*> items(count);
    while (count > 0) items[--count] = Pop();
    return items;
  }

  std::vector<const PickleObject*> PopArguments() {
    const PickleObject* tuple = Pop();
    if (tuple->kind == Kind::kSequence && tuple->items.size() <= kMaxArguments) return tuple->items;
    Fail("has malformed arguments");
    return {};
  }

  size_t SinceMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) return Fail("is malformed"), 0;
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void Extend(Kind kind, size_t count) {
    const std::vector<const PickleObject*> items = PopMany(count);
    PickleObject* container = stack_.emplace_back(Pop());
    if (container->kind == Kind::kCall) {
      if (container->contents == nullptr) container->contents = Make({kind});
      container = container->contents;
    }
    if (container->kind != kind || (kind == Kind::kDict && count % 2 != 0)) {
      return Fail("adds to what is no list or dict");
    }
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) { memo_[key] = stack_.emplace_back(Pop()); }

  void Recall(uint64_t key) {
    if (!memo_.contains(key)) return Fail("refers to an object that it lacks");
    stack_.push_back(memo_[key]);
  }

  PickleReader& reader_;
  const PickleLimits& limits_;
  std::string_view& bytes_;
  std::vector<PickleObject*> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, PickleObject*> memo_;
  absl::Status status_;
};

absl::StatusOr<const PickleObject*> PickleReader::Read(std::string_view& bytes) {
  return Machine(*this, bytes).Run();
}

const std::vector<const PickleObject*>& PickleObject::Entries() const {
  static const auto* const kNoEntries = new std::vector<const PickleObject*>;
  const PickleObject* dict = contents != nullptr ? contents : this;
  return dict->kind == Kind::kDict ? dict->items : *kNoEntries;
}

const PickleObject* PickleObject::Find(std::string_view key) const {
  for (const PickleObject* owner : {this, state}) {
    if (owner == nullptr) continue;
    const std::vector<const PickleObject*>& entries = owner->Entries();
    for (size_t i = 0; i < entries.size(); i += 2) {
      if (entries[i]->kind == Kind::kText && entries[i]->text == key) return entries[i + 1];
    }
  }
  return nullptr;
}

}  // namespace probe
