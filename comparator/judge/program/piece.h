// A program, or a piece of one, as an ordinary call that the judge can examine.
#pragma once

#include <string>
#include <vector>

#include "comparator/judge/judge.h"
#include "comparator/judge/program/interpreter.h"

namespace probe {

class Piece {
 public:
  // The piece begins with no input, node or output. `region` must outlive it.
  explicit Piece(const v1::Call& region);

  // `value` is one of the region's. Inputs of one `memory` may overlap, and no others. Returns the
  // input's number, and must be called before any node is added.
  uint32_t AddInput(const v1::Value& value, uint32_t memory);
  // What the job got for the program's next output.
  void AddResult(const v1::Value& value);

  v1::Program& program() { return program_; }
  const v1::Call& call() const { return call_; }

  // Runs the program on the first of a kernel's arguments, which are the inputs.
  Results Run(const std::vector<c10::IValue>& inputs, const Extensions& extensions,
              Interpreter::Mode mode, uint64_t seed = 0) const;

  // `meaning` is what the results are held against.
  Judgement Judge(const Meaning& meaning, const ContentReader& read, JudgeOptions options,
                  const v1::Policy::Rule& rule) const;

 private:
  v1::Value Adopt(const v1::Value& value, uint32_t memory);

  const v1::Call& region_;
  v1::Call call_;
  v1::Program program_;
};

}  // namespace probe
