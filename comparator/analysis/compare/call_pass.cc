#include "comparator/analysis/compare/call_pass.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/operators/value_roles.h"
#include "common/record/record_names.h"
#include "comparator/analysis/compare/alignment.h"
#include "comparator/analysis/compare/settings.h"

namespace probe::compare {
namespace {

using Mode = v1::ComparedPlace::Mode;

constexpr size_t kResponseRows = 1000;
constexpr absl::Duration kProgressEvery = absl::Milliseconds(250);
constexpr uint64_t kShownFiles = 5;

// The gradients of parameters and of saved values, by record. As in a folder, the last one counts.
class Gradients {
 public:
  struct Merged {
    CallPointer call;
    std::vector<Leaf> leaves;
  };

  void Add(const std::vector<CallPointer>& calls, const RecordStream& stream) {
    for (const CallPointer& call : calls) {
      const bool saved = call->kind() == v1::Call::KIND_SAVED;
      const std::string key = saved ? RecordName(*call) : stream.ModuleKey(call->op());
      const auto [entry, added] = merged_.try_emplace(key, Merged{call});
      if (added) order_.push_back(key);
      MergeLeaves(LeavesOf(call), entry->second.leaves);
    }
  }

  std::vector<std::string> TakeKeys() { return std::exchange(order_, {}); }
  // Empty if there is none.
  Merged Take(const std::string& key) {
    auto node = merged_.extract(key);
    return node.empty() ? Merged() : std::move(node.mapped());
  }

 private:
  absl::flat_hash_map<std::string, Merged> merged_;
  std::vector<std::string> order_;
};

std::string_view Backend(const v1::Environment& environment) {
  return std::string_view(environment.device()).substr(0, environment.device().find(':'));
}

// One step of one rank.
class PlaceComparison {
 public:
  PlaceComparison(Comparison& whole, const StepPair& place, CallCursor& tested,
                  CallCursor& reference, const Scope& scope, const LayerNames* layers,
                  MappedRows& mapped, const History& history, Divergences& found)
      : whole_(whole),
        place_(place),
        tested_(tested),
        reference_(reference),
        scope_(scope),
        layers_(layers),
        mapped_(mapped),
        own_(tested, scope, layers),
        other_(reference, scope, nullptr),
        tracer_({.scope = scope,
                 .tested = tested,
                 .reference = reference,
                 .divergences = found,
                 .rank = place.tested.attempt->rank,
                 .attempt = place.tested.attempt->attempt,
                 .step = place.tested.step,
                 .exact = whole.options.exact(),
                 .partial = place.partial,
                 .same_backend = SameBackend(place)},
                history) {}

  absl::StatusOr<History> Run() {
    const uint64_t done = whole_.response.records_done();
    Aligner aligner(own_, other_);
    for (bool more = true, first = true; more; first = false) {
      RecordPair records;
      ABSL_ASSIGN_OR_RETURN(more, aligner.Next(records));
      if (first) Announce();
      if (records.tested != nullptr) own_gradients_.Add(records.tested->gradients, own_);
      if (records.reference != nullptr) other_gradients_.Add(records.reference->gradients, other_);
      // A folder has only the step's last gradients, which a store may not have come to yet.
      const bool updating = more && records.tested != nullptr && records.reference != nullptr &&
                            records.tested->call->phase() == v1::PHASE_OPTIMIZER &&
                            Stored(*place_.tested.attempt) == Stored(*place_.reference.attempt);
      if (updating || !more) ABSL_RETURN_IF_ERROR(AddGradients());
      if (more) ABSL_RETURN_IF_ERROR(AddRecords(records));
      whole_.response.set_records_done(
          std::min(done + own_.calls_read(), whole_.response.records_total()));
      ABSL_RETURN_IF_ERROR(whole_.Send(/*now=*/!more));
    }
    whole_.summary.set_largest_rounding(
        std::max(whole_.summary.largest_rounding(), tracer_.largest_rounding()));
    return tracer_.history();
  }

 private:
  static bool Stored(const SourceAttempt& attempt) {
    return !attempt.environment.torch_version().empty();
  }

  static bool SameBackend(const StepPair& place) {
    const std::string_view own = Backend(place.tested.attempt->environment);
    const std::string_view other = Backend(place.reference.attempt->environment);
    return own == other || own.empty() || other.empty();
  }

  void Announce() {
    const SourceAttempt &own = *place_.tested.attempt, &other = *place_.reference.attempt;
    const bool tensors = own.environment.task() == "tensor" && other.environment.task() == "tensor";
    const Mode mode = !scope_.values                           ? v1::ComparedPlace::MODE_STRUCTURE
                      : tensors                                ? v1::ComparedPlace::MODE_TENSOR
                      : own_.checksums() && other_.checksums() ? v1::ComparedPlace::MODE_MD5
                                                               : v1::ComparedPlace::MODE_STATISTICS;
    v1::ComparedPlace& place = *whole_.response.mutable_place();
    place.set_rank(own.rank);
    place.set_step(place_.tested.step);
    place.set_reference_rank(other.rank);
    place.set_reference_step(place_.reference.step);
    place.set_mode(mode);
    place.set_unranked(own.environment.unranked());
    place.set_among_steps(whole_.summary.steps() > 1);
    whole_.summary.set_mode(std::max(whole_.summary.mode(), mode));
  }

  absl::Status AddRecords(const RecordPair& records) {
    const auto whole = [&](const std::unique_ptr<Record>& record) {
      if (record == nullptr) return Gradients::Merged();
      return Gradients::Merged{record->call,
                               scope_.values ? LeavesOf(record->call) : std::vector<Leaf>()};
    };
    return Add(whole(records.tested), whole(records.reference));
  }

  absl::Status AddGradients() {
    for (const std::string& key : own_gradients_.TakeKeys()) {
      ABSL_RETURN_IF_ERROR(Add(own_gradients_.Take(key), other_gradients_.Take(key)));
    }
    for (const std::string& key : other_gradients_.TakeKeys()) {
      Gradients::Merged left = other_gradients_.Take(key);
      if (left.call != nullptr) ABSL_RETURN_IF_ERROR(Add({}, std::move(left)));
    }
    return absl::OkStatus();
  }

  absl::Status Add(Gradients::Merged tested, Gradients::Merged reference) {
    CallPair pair{tested.call, reference.call};
    if (pair.tested != nullptr) pair.name = scope_.NameOf(*pair.tested);
    if (pair.reference != nullptr) pair.reference_name = scope_.NameOf(*pair.reference);
    if (pair.tested == nullptr && mapped_.IsTarget(pair.reference_name)) return absl::OkStatus();
    pair.rows = PairLeaves(std::move(tested.leaves), std::move(reference.leaves), layers_);
    pair.loose =
        scope_.any_class && pair.tested != nullptr && pair.reference != nullptr &&
        StemOf(pair.tested->op().name().text()) != StemOf(pair.reference->op().name().text());
    mapped_.Apply(pair);
    for (LeafPair& row : pair.rows) {
      ABSL_ASSIGN_OR_RETURN(const bool read,
                            Measure(tested_, reference_, whole_.most_tensor_bytes, row));
      if (!read && ++whole_.unreadable_files <= kShownFiles) {
        whole_.summary.mutable_completeness()->add_notes(row.remark);
      }
    }
    ABSL_ASSIGN_OR_RETURN(const v1::Agreement agreement, tracer_.Follow(pair));
    if (agreement != v1::AGREEMENT_UNMATCHED) ComparePrecision(pair, whole_.summary);
    Count(pair, agreement);
    return whole_.options.rows() ? AddRows(pair, agreement) : absl::OkStatus();
  }

  void Count(const CallPair& pair, v1::Agreement agreement) {
    v1::CompareSummary& s = whole_.summary;
    switch (agreement) {
      case v1::AGREEMENT_IDENTICAL:
        return s.set_identical(s.identical() + 1);
      case v1::AGREEMENT_ROUNDING:
        if (s.rounding() == 0) s.set_first_rounding(pair.name);
        return s.set_rounding(s.rounding() + 1);
      case v1::AGREEMENT_INHERITED:
        return s.set_inherited(s.inherited() + 1);
      case v1::AGREEMENT_INTRODUCED:
        return s.set_introduced(s.introduced() + 1);
      case v1::AGREEMENT_UNMATCHED:
        return pair.tested != nullptr ? s.set_only_tested(s.only_tested() + 1)
                                      : s.set_only_reference(s.only_reference() + 1);
      default:
        return s.set_without_values(s.without_values() + 1);
    }
  }

  absl::Status AddRows(CallPair& pair, v1::Agreement agreement) {
    v1::ComparedCall& call = *whole_.response.add_calls();
    call.set_name(pair.tested != nullptr ? pair.name : pair.reference_name);
    call.set_saved(pair.either().kind() == v1::Call::KIND_SAVED);
    for (LeafPair& leaves : pair.rows) {
      v1::ComparedRow& row = *call.add_rows();
      row.set_role(leaves.either().role);
      if (leaves.tested) Describe(pair.name, *leaves.tested, *row.mutable_tested());
      if (leaves.reference) {
        Describe(leaves.mapped_record.empty() ? pair.reference_name : leaves.mapped_record,
                 *leaves.reference, *row.mutable_reference());
      }
      row.set_agreement(leaves.agreement);
      row.set_remark(std::move(leaves.remark));
      if (leaves.difference.metrics) *row.mutable_metrics() = *leaves.difference.metrics;
    }
    // A call that has no values still has its place in the structure.
    if (pair.rows.empty() && (!scope_.values || agreement == v1::AGREEMENT_UNMATCHED)) {
      v1::ComparedRow& row = *call.add_rows();
      if (pair.tested != nullptr) row.mutable_tested()->set_name(pair.name);
      if (pair.reference != nullptr) row.mutable_reference()->set_name(pair.reference_name);
      row.set_agreement(agreement);
      if (agreement == v1::AGREEMENT_UNMATCHED) row.set_remark("Only one run makes this call.");
    }
    whole_.rows += call.rows_size() + 1;
    if (!whole_.options.stacks() || pair.tested == nullptr) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> stack, tested_.Stack(*pair.tested));
    for (const v1::Frame& frame : stack) call.add_stack(FrameText(frame));
    whole_.rows += stack.size() / 2;
    return absl::OkStatus();
  }

  Comparison& whole_;
  const StepPair& place_;
  CallCursor& tested_;
  CallCursor& reference_;
  const Scope& scope_;
  const LayerNames* const layers_;
  MappedRows& mapped_;
  RecordStream own_;
  RecordStream other_;
  Gradients own_gradients_;
  Gradients other_gradients_;
  Tracer tracer_;
};

}  // namespace

absl::Status Comparison::Send(bool now) {
  if (!now && rows < kResponseRows && absl::Now() < next_progress) return absl::OkStatus();
  const uint64_t done = response.records_done(), total = response.records_total();
  if (!take(response)) return absl::CancelledError("the reader has gone");
  response.Clear();
  response.set_records_done(done);
  response.set_records_total(total);
  rows = 0;
  next_progress = absl::Now() + kProgressEvery;
  return absl::OkStatus();
}

absl::StatusOr<History> CompareCalls(Comparison& whole, const StepPair& place,
                                     const LayerNames* layers, const History& history,
                                     Divergences& found) {
  const v1::CompareOptions& options = whole.options;
  const auto open = [](RunSource& source, const StepPair::Side& side) {
    return source.Open(*side.attempt, side.step);
  };
  const v1::Environment& own_setup = place.tested.attempt->environment;
  const v1::Environment& other_setup = place.reference.attempt->environment;
  CompareEnvironments(own_setup, other_setup, whole.summary);
  const Scope scope = Scope::Of(own_setup, other_setup, options);
  MappedRows mapped(options, whole.used_mappings);
  if (!options.data_mapping().empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto cursor, open(whole.reference, place.reference));
    ABSL_RETURN_IF_ERROR(mapped.Collect(*cursor, scope));
  }
  ABSL_ASSIGN_OR_RETURN(const auto own, open(whole.tested, place.tested));
  ABSL_ASSIGN_OR_RETURN(const auto other, open(whole.reference, place.reference));
  return PlaceComparison(whole, place, *own, *other, scope, layers, mapped, history, found).Run();
}

}  // namespace probe::compare
