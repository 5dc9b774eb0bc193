// Prints the messages of proto/probe/view as JSON or as CSV. Its options.proto gives the rules.
#pragma once

#include <string>
#include <vector>

#include "google/protobuf/message.h"

namespace probe {

// One line of ASCII, in which bytes that are not UTF-8 have been replaced. A message that is no
// view is printed in protobuf's own JSON, with the names of its .proto file and every plain field.
std::string ToJson(const google::protobuf::Message& message);

// These two are for a view whose fields, once flattened, are neither lists nor messages. A null is
// an empty cell, and a text is never taken for a formula by a spreadsheet.
std::vector<std::string> CsvHeader(const google::protobuf::Message& view);
std::vector<std::string> CsvCells(const google::protobuf::Message& view);

}  // namespace probe
