#include "client/capture/python_stack.h"

#include <algorithm>
#include <fstream>
#include <string_view>

#include <Python.h>
#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <frameobject.h>

#include "client/capture/session.h"

namespace probe::capture {
namespace {

// Deeper stacks lose their outermost frames.
constexpr size_t kMaxFrames = 200;

struct Position {
  PyCodeObject* code;
  int instruction;
  uint32_t caller;
  bool operator==(const Position&) const = default;
};

struct PositionHash {
  size_t operator()(const Position& p) const {
    return c10::get_hash(p.code, p.instruction, p.caller);
  }
};

using PositionMap = ska::flat_hash_map<Position, uint32_t, PositionHash>;

struct Stacks {
  std::vector<std::string> library_folders;
  // These keep a reference to each code object, so that its address stays its own.
  PositionMap frames;
  PositionMap sources;  // With no caller.
  std::vector<Position> walk;
};

Stacks& TheStacks() {
  static auto* const stacks = new Stacks;
  return *stacks;
}

std::string_view Utf8(PyObject* text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text, &size);
  if (bytes != nullptr) return {bytes, static_cast<size_t>(size)};
  PyErr_Clear();
  return "?";
}

// In bytes.
int InstructionOf(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti * static_cast<int>(sizeof(_Py_CODEUNIT));
#endif
}

bool IsLibrary(std::string_view file) {
  return file.starts_with("<frozen ") ||
         std::ranges::any_of(TheStacks().library_folders, [file](const std::string& folder) {
           return file.starts_with(folder) && file.find("-packages/", folder.size()) == file.npos;
         });
}

uint32_t SourceLine(std::string_view file, int number) {
  std::ifstream stream{std::string(file)};
  std::string line;
  for (int i = 0; i < number; ++i) {
    if (!std::getline(stream, line)) return 0;
  }
  const size_t first = line.find_first_not_of(" \t\r");
  if (first == std::string::npos) return 0;
  return Session::Get().Intern(line.substr(first, line.find_last_not_of(" \t\r") + 1 - first));
}

uint32_t Define(const Position& position) {
  Session& session = Session::Get();
  const std::string_view file = Utf8(position.code->co_filename);
  const int line = std::max(PyCode_Addr2Line(position.code, position.instruction), 0);
  probe_frame frame{.caller = position.caller,
                    .file = session.Intern(file),
                    .function = session.Intern(Utf8(position.code->co_name)),
                    .line = static_cast<uint32_t>(line),
                    .library = IsLibrary(file)};
  const auto [source, added] = TheStacks().sources.emplace(Position{position.code, line, 0}, 0);
  if (added) source->second = SourceLine(file, line);
  frame.source = source->second;
  Py_INCREF(position.code);
  return probe_add_frame(session.client(), &frame);
}

}  // namespace

void SetLibraryFolders(std::vector<std::string> folders) {
  TheStacks().library_folders = std::move(folders);
}

Anchor CurrentFrame(Anchor known) {
  Stacks& stacks = TheStacks();
  stacks.walk.clear();
  // A running frame is kept alive by the interpreter, and its code by the frame.
  PyFrameObject* const innermost = PyEval_GetFrame();
  PyFrameObject* frame = innermost;
  while (frame != nullptr && frame != known.frame && stacks.walk.size() < kMaxFrames) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    stacks.walk.push_back({code, InstructionOf(frame), 0});
    Py_DECREF(code);
    frame = PyFrame_GetBack(frame);
    Py_XDECREF(frame);
  }
  uint32_t id = frame == known.frame ? known.id : 0;
  for (auto position = stacks.walk.rbegin(); position != stacks.walk.rend(); ++position) {
    position->caller = id;
    const auto [entry, added] = stacks.frames.emplace(*position, 0);
    if (added) entry->second = Define(*position);
    id = entry->second;
  }
  return {innermost, id};
}

}  // namespace probe::capture
