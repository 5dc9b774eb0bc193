#include "server/store/known_verdicts.h"

#include "common/record/layout.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr size_t kMostVerdicts = 200'000;

// An optimizer's scalars change at every step. With no values to apply them to, all that matters
// of one is whether it is 0 or 1, as a rate of dropout may be.
void Blur(v1::Value& value) {
  if (value.has_real() && value.real() != 0 && value.real() != 1) value.set_real(0.5);
  if (!value.has_list()) return;
  for (v1::Value& item : *value.mutable_list()->mutable_items()) Blur(item);
}

}  // namespace

bool HasTensorBytes(const v1::Call& call) {
  return std::ranges::any_of(call.tensors(), &v1::Tensor::has_content);
}

Signature StripToSignature(const AttemptKey& key, v1::Call& call) {
  call.clear_sequence();
  call.clear_step();
  call.mutable_op()->clear_index();
  call.mutable_api()->clear_index();
  call.clear_module();
  call.clear_outer();
  call.clear_node();
  call.clear_frame();
  call.clear_collective();
  bool unread = false;
  for (v1::Tensor& tensor : *call.mutable_tensors()) {
    tensor.clear_statistics();
    tensor.clear_checksum();
    tensor.clear_name();
    tensor.clear_part();
    unread |= Layout::Of(tensor).ElementCount() != 0;
  }
  if (unread) {
    for (v1::Argument& argument : *call.mutable_arguments()) Blur(*argument.mutable_value());
    for (v1::Value& result : *call.mutable_results()) Blur(result);
  }
  ForEachName(call, [](v1::Name& name) { name.clear_text(); });
  // Equal calls that serialise differently are merely judged twice.
  return {key, DigestOf(call.SerializeAsString())};
}

std::shared_ptr<const v1::Verdict> KnownVerdicts::Find(const Signature& signature) const {
  absl::MutexLock lock(mu_);
  const auto found = verdicts_.find(signature);
  return found == verdicts_.end() ? nullptr : found->second;
}

void KnownVerdicts::Learn(const Signature& signature, const v1::Verdict& verdict) {
  const bool sound_view =
      verdict.view() && verdict.outcome() == v1::OUTCOME_PASS && !verdict.accepted();
  const bool sure_skip = verdict.outcome() == v1::OUTCOME_SKIP &&
                         verdict.skip() != v1::SKIP_REPLAY_ERROR &&
                         verdict.skip() != v1::SKIP_WORKER_LOST;
  if (!(sound_view || sure_skip) || !verdict.outputs().empty()) return;
  absl::MutexLock lock(mu_);
  if (verdicts_.size() >= kMostVerdicts) verdicts_.clear();
  auto& known = verdicts_[signature];
  if (known == nullptr) known = std::make_shared<const v1::Verdict>(verdict);
}

void KnownVerdicts::Clear() {
  absl::MutexLock lock(mu_);
  verdicts_.clear();
}

}  // namespace probe
