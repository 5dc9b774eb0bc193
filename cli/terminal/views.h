// Turns answers into the views of proto/probe/view, which `--json` and the page print.
#pragma once

#include "cli/terminal/output.h"
#include "probe/v1/monitor.pb.h"
#include "probe/v1/query.pb.h"
#include "probe/view/commands.pb.h"
#include "probe/view/first_nan.pb.h"

namespace probe {

// Writes one line of `--json`.
void PrintJson(const google::protobuf::Message& message);

view::Place ViewOf(const v1::CallPlace& place);
// `summary` says where the call ran, and how far its fault has spread.
view::Result ViewOf(const v1::Result& result, const v1::GetSummaryResponse& summary);
// It lacks the monitor's counts.
view::Run ViewOf(const v1::Run& run);
// `found` says that the answer has a finding.
view::Completeness ViewOf(const v1::Completeness& completeness, bool found);
view::Figures ViewOf(const v1::Reported& figures);
view::TensorSummary ViewOf(const v1::Tensor& tensor);
view::NanOrigin ViewOf(const v1::NanOrigin& origin);
view::Reading ViewOf(const v1::Curve& curve, const v1::Point& point);
view::Alert ViewOf(const v1::RaisedAlert& alert);

// Replaces the items of a repeated field.
template <typename Field, typename Items>
void Assign(Field* field, const Items& items) {
  field->Assign(items.begin(), items.end());
}

}  // namespace probe
