#include "client/capture/region.h"

#include <algorithm>
#include <string>
#include <utility>

#include "client/capture/filter.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

// The open regions of this thread, the innermost last.
thread_local std::vector<Region*> open_regions;

bool IsWait(const OperatorInfo& info) {
  return info.forwards && info.handle.schema().name().ends_with("::wait_tensor");
}

}  // namespace

bool Region::Wanted() {
  const Session& session = Session::Get();
  const Plan plan = session.plan();
  return plan.operators && plan.bytes && !plan.overflows &&
         (session.local() || session.settings().to_folder == 0);
}

std::unique_ptr<Region> Region::Begin(std::string_view api, bool backward, Scope scope,
                                      c10::ArrayRef<const c10::IValue> arguments) {
  Session& session = Session::Get();
  const Direction direction = backward ? Direction::kBackward : Direction::kForward;
  const std::string op = std::string(api) + (backward ? ".backward" : "");
  const probe_label label = session.NextLabel(session.Intern(op));
  scope.site.api = {session.Intern(api), label.index};
  if (!backward) scope.node = 0;
  const Marks marks = MarksOfApi(scope.site.api, scope.site.marks, /*recordable=*/true);
  Record::Heading heading{
      .kind = Record::Kind::kApi, .op = label, .depth = DepthOf(marks, direction)};
  // The flight recorder has no room for a whole graph's tensors.
  if (heading.depth != Depth::kBytes || (!arguments.empty() && !Sample(heading, arguments)) ||
      heading.held) {
    return nullptr;
  }
  Record::Pointer record = Record::Begin(heading, scope);
  if (record == nullptr) return nullptr;
  return std::unique_ptr<Region>(new Region(heading, std::move(record)));
}

Region::Region(const Record::Heading& heading, Record::Pointer record)
    : heading_(heading), record_(std::move(record)) {
  open_regions.push_back(this);
}

Region::~Region() { Discard(); }

void Region::TakeOperators(bool on) {
  takes_operators_ = on;
  running_.reset();
  in_transit_.clear();
  record_->ForgetReadings();  // Generated kernels have run, or are about to.
}

void Region::Listen(Listener listener) { listener_ = std::move(listener); }

void Region::Finish(const Record::Values& arguments, const Record::Values& results) {
  const OverheadTimer timer(heading_);
  const auto add = [this](const Record::Values& values) {
    for (const probe_value& value : values) record_->Add(value);
  };
  record_->Arguments([&] { add(arguments); });
  record_->Results([&] { add(results); });
  Record::Finish(std::move(record_));
  Discard();
}

void Region::Discard() {
  std::erase(open_regions, this);
  Record::Discard(std::move(record_));
}

bool Region::AnyFollows() { return !open_regions.empty(); }

void Region::BeforeOperator(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments) {
  const Unobserved unobserved;
  for (Region* region : open_regions) {
    if (region->listener_) region->listener_(info, /*after=*/false, arguments);
    if (!info.has_values && !info.forwards) continue;
    if (region->takes_operators_ && !info.communicates && !IsWait(info)) {
      region->OpenPart(info, arguments);
    }
    region->record_->ForgetReadings();
  }
}

void Region::AfterOperator(const OperatorInfo& info, c10::ArrayRef<c10::IValue> results) {
  const Unobserved unobserved;
  for (Region* region : open_regions) {
    if (region->takes_operators_) region->ClosePart(info, results);
    if (region->listener_) {
      region->listener_(info, /*after=*/true,
                        c10::ArrayRef<const c10::IValue>(results.data(), results.size()));
    }
  }
}

void Region::OpenPart(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments) {
  // A functional collective calls other operators, and stands for all of them.
  if (running_) return;
  const OverheadTimer timer(heading_);
  const std::vector<c10::Argument>& schema = info.handle.schema().arguments();
  Pending& pending = running_.emplace(Pending{.name = info.name});
  record_->ForgetReadings();
  pending.arguments = record_->Read([&] {
    for (size_t i = 0; i < std::min(arguments.size(), schema.size()); ++i) {
      if (schema[i].is_out()) continue;
      const Parameter& parameter = info.parameters[i];
      record_->Add(arguments[i], parameter);
      if (parameter.written) pending.results.emplace_back(parameter.name, arguments[i]);
    }
  });
}

void Region::ClosePart(const OperatorInfo& info, c10::ArrayRef<c10::IValue> results) {
  const OverheadTimer timer(heading_);
  if (IsWait(info) && !results.empty() && results[0].isTensor()) {
    std::erase_if(in_transit_, [&](const Pending& pending) {
      bool arrived = false;
      for (const auto& [name, value] : pending.results) {
        ForEachTensor(value, [&](const at::Tensor& tensor) {
          arrived = arrived || Overlap(tensor, results[0].toTensor());
        });
      }
      if (arrived) AddPart(pending);
      return arrived;
    });
  }
  if (!running_ || running_->name != info.name) return;
  Pending pending = *std::exchange(running_, std::nullopt);
  for (size_t i = results.size(); i-- > 0;) {
    pending.results.emplace(pending.results.begin(), 0, results[i]);
  }
  info.forwards ? in_transit_.push_back(std::move(pending)) : AddPart(pending);
}

void Region::AddPart(const Pending& pending) {
  record_->ForgetReadings();
  const Record::Values results = record_->Read([&] {
    for (const auto& [name, value] : pending.results) record_->Add(value, {name});
  });
  record_->AddPart(Record::kOperatorPart, pending.name, pending.arguments, results);
  record_->ForgetReadings();
}

}  // namespace probe::capture
