// Describes a recorded call as lines of text: its arguments, its results and its stack.
#pragma once

#include <string>
#include <vector>

#include "probe/v1/record.pb.h"

namespace probe {

// "name = value", a line for each argument, and one for each of the first tensors in a list.
std::vector<std::string> DescribeArguments(const v1::Call& call);
// Likewise what the call returned and wrote.
std::vector<std::string> DescribeResults(const v1::Call& call);
// Without the frames of torch and of Python itself.
std::vector<std::string> DescribeStack(const google::protobuf::RepeatedPtrField<v1::Frame>& stack);
// The flags that are on.
std::string DescribePrecision(const v1::Precision& precision);

}  // namespace probe
