#include "msprobe/dump/pickle.h"

#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace probe {
namespace {

using Kind = PickleObject::Kind;

// A tensor takes under 300 opcodes. With these, what a pickle can allocate is a few megabytes.
constexpr int kMaxOpcodes = 4096;
constexpr size_t kMaxTextBytes = 1024;
constexpr size_t kMaxArguments = 16;

}  // namespace

// After the first error every operation is harmless, and gives None.
class PickleReader::Machine {
 public:
  Machine(PickleReader& reader, std::string_view& bytes,
          absl::FunctionRef<bool(std::string_view)> allowed)
      : reader_(reader), bytes_(bytes), allowed_(allowed) {}

  absl::StatusOr<const PickleObject*> Run() {
    for (int i = 0; i < kMaxOpcodes && status_.ok(); ++i) {
      const auto opcode = static_cast<unsigned char>(Number(1));
      if (opcode != '.') {
        Do(opcode);
      } else if (const PickleObject* result = Pop(); status_.ok()) {
        return result;
      }
    }
    Fail("is too long for that of a tensor");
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
      case 'G':  // BINFLOAT, which only a tensor's attributes hold
        Take(8);
        return Push({});
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return Push({Kind::kInteger, opcode == 0x88});
      case 'K':  // BININT1
      case 'M':  // BININT2
        return Push({Kind::kInteger, static_cast<int64_t>(Number(opcode == 'K' ? 1 : 2))});
      case 'J':  // BININT
        return PushSigned(4);
      case 0x8a:  // LONG1
        return PushSigned(Number(1));
      case 'X':   // BINUNICODE
      case 'U':   // SHORT_BINSTRING
      case 0x8c:  // SHORT_BINUNICODE
        return Push({.kind = Kind::kText, .text = Text(Number(opcode == 'X' ? 4 : 1))});
      case '(':  // MARK
        return marks_.push_back(stack_.size());
      case ')':  // EMPTY_TUPLE
      case ']':  // EMPTY_LIST
      case '}':  // EMPTY_DICT
        return Push({Kind::kSequence});
      case 't':  // TUPLE
        return Push({.kind = Kind::kSequence, .items = PopMany(SinceMark())});
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87:  // TUPLE3
        return Push({.kind = Kind::kSequence, .items = PopMany(opcode - 0x84)});
      case 'a':  // APPEND
      case 's':  // SETITEM
        return Extend(opcode == 'a' ? 1 : 2);
      case 'e':  // APPENDS
      case 'u':  // SETITEMS
        return Extend(SinceMark());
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
        const std::string name = Pop()->text;
        return PushGlobal(Pop()->text, name);
      }
      case 'Q':  // BINPERSID
        return Push({.kind = Kind::kPersistent, .items = PopArguments()});
      case 'R': {  // REDUCE
        std::vector<const PickleObject*> arguments = PopArguments();
        const PickleObject* function = Pop();
        if (function->kind != Kind::kGlobal) Fail("calls what is no function");
        return Push({.kind = Kind::kCall, .text = function->text, .items = std::move(arguments)});
      }
      default:
        Fail(absl::StrFormat("has the opcode 0x%02x, which no tensor needs", opcode));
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
    if (size > kMaxTextBytes) Fail("has a text that is too long, or is cut short");
    return std::string(Take(std::min(size, kMaxTextBytes)));
  }

  std::string Line() {
    std::string line = Text(bytes_.find('\n'));
    Take(1);
    return line;
  }

  PickleObject* Make(PickleObject object) {
    return reader_.objects_.emplace_back(std::make_unique<PickleObject>(std::move(object))).get();
  }

  void Push(PickleObject object) { stack_.push_back(Make(std::move(object))); }

  void PushSigned(size_t size) {
    const uint64_t bits = Number(size);
    if (size > sizeof bits) return Push({});
    const size_t unused = size == 0 ? 0 : 64 - 8 * size;
    Push({Kind::kInteger, static_cast<int64_t>(bits << unused) >> unused});
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    const std::string global = absl::StrCat(module, ".", name);
    if (!allowed_(global)) Fail(absl::StrCat("names ", global, ", which no plain tensor needs"));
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

  void Extend(size_t count) {
    const std::vector<const PickleObject*> items = PopMany(count);
    PickleObject* container = stack_.emplace_back(Pop());
    if (container->kind != Kind::kSequence) return Fail("adds to what is no list or dict");
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) { memo_[key] = stack_.emplace_back(Pop()); }

  void Recall(uint64_t key) {
    if (!memo_.contains(key)) return Fail("refers to an object that it lacks");
    stack_.push_back(memo_[key]);
  }

  PickleReader& reader_;
  std::string_view& bytes_;
  const absl::FunctionRef<bool(std::string_view)> allowed_;
  std::vector<PickleObject*> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, PickleObject*> memo_;
  absl::Status status_;
};

PickleReader::PickleReader() = default;
PickleReader::~PickleReader() = default;

absl::StatusOr<const PickleObject*> PickleReader::Read(
    std::string_view& bytes, absl::FunctionRef<bool(std::string_view)> allowed) {
  return Machine(*this, bytes, allowed).Run();
}

}  // namespace probe
