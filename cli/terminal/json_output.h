// What --json prints: one object a line. docs/cli.md lists the fields.
#pragma once

#include <string>

#include <nlohmann/json.hpp>

#include "probe/v1/query.pb.h"

namespace probe {

void PrintJsonObject(const nlohmann::ordered_json& object);
// Null for empty text.
nlohmann::ordered_json OrNull(const std::string& text);

// JSON has no NaN and no infinity, so those are text. Each command keeps the spelling that it has
// documented.
enum class Spelling {
  kShort,  // "nan", "inf" and "-inf".
  kLong,   // "NaN", "Infinity" and "-Infinity".
};
nlohmann::ordered_json NumberJson(double number, Spelling spelling = Spelling::kShort);

nlohmann::ordered_json ToJson(const v1::Run& run);
// Its `gaps` and `notes`.
nlohmann::ordered_json ToJson(const v1::Completeness& completeness);
nlohmann::ordered_json ToJson(const v1::Result& result, const v1::GetSummaryResponse& summary);

// `summary` says where the call ran, and how far its fault has spread.
void PrintJson(const v1::Result& result, const v1::GetSummaryResponse& summary);
void PrintJson(const v1::GetCallResponse& call, const v1::GetSummaryResponse& summary);

// protobuf's own JSON, with the names of the .proto files and every plain field.
std::string ProtoJson(const google::protobuf::Message& message);

}  // namespace probe
