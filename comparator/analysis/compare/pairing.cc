#include "comparator/analysis/compare/pairing.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"

namespace probe::compare {
namespace {

using Row = v1::ComparedRow;

Leaf AfterCall(Leaf leaf) {
  leaf.path = absl::StrCat("written", absl::StripPrefix(leaf.path, "input"));
  leaf.role = Row::ROLE_OUTPUT;
  leaf.position = -1;
  if (leaf.written >= 0) leaf.tensor = leaf.written;
  return leaf;
}

std::string MappedPath(const Leaf& leaf, const LayerNames* layers) {
  const bool parameter =
      leaf.role == Row::ROLE_PARAMETER || leaf.call->kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
  if (layers == nullptr || !parameter) return leaf.path;
  return absl::StrCat(leaf.role == Row::ROLE_PARAMETER ? "parameters." : "",
                      layers->MapMember(ModulePath(leaf.call->op()), leaf.name));
}

// msprobe's name depends on whether there is a file, and people write either.
std::array<std::string, 2> Spellings(std::string_view record, const Leaf& leaf) {
  const bool keyword = leaf.role == Row::ROLE_INPUT && !leaf.name.empty();
  const std::string plain = absl::StrCat(record, leaf.path.empty() ? "" : ".", leaf.path);
  return {plain,
          keyword ? absl::StrCat(record, ".kwargs", absl::StripPrefix(leaf.path, "input")) : plain};
}

double BytesOf(const v1::Tensor& tensor) {
  const auto elements = static_cast<double>(Layout::Of(tensor).ElementCount());
  return std::max(static_cast<double>(tensor.content().size_bytes()),
                  elements * Info(tensor.dtype()).size);
}

}  // namespace

std::vector<LeafPair> PairLeaves(std::vector<Leaf> tested, std::vector<Leaf> reference,
                                 const LayerNames* layers) {
  std::vector<LeafPair> rows(tested.size());
  std::vector<bool> taken(reference.size());
  absl::flat_hash_map<std::string, size_t> places;  // Made only if the orders differ.
  for (size_t i = 0; i < tested.size(); ++i) {
    const std::string path = MappedPath(tested[i], layers);
    size_t j = i;
    if (j >= reference.size() || taken[j] || reference[j].path != path) {
      for (size_t k = places.empty() ? 0 : reference.size(); k < reference.size(); ++k) {
        places.try_emplace(reference[k].path, k);
      }
      const auto found = places.find(path);
      j = found == places.end() ? reference.size() : found->second;
    }
    rows[i].tested = std::move(tested[i]);
    if (j == reference.size() || taken[j]) continue;
    rows[i].reference = std::move(reference[j]);
    taken[j] = true;
  }
  for (size_t j = 0; j < reference.size(); ++j) {
    if (!taken[j]) rows.emplace_back().reference = std::move(reference[j]);
  }
  for (size_t i = 0; i < tested.size(); ++i) {
    if (rows[i].tensors() && (rows[i].tested->written >= 0 || rows[i].reference->written >= 0)) {
      rows.push_back({AfterCall(*rows[i].tested), AfterCall(*rows[i].reference)});
    }
  }
  return rows;
}

absl::Status MappedRows::Collect(CallCursor& reference, const Scope& scope) {
  absl::flat_hash_set<std::string_view> targets, prefixes;
  for (const auto& [own, other] : mapping_) {
    const std::string_view target = other;
    targets.insert(target);
    for (size_t end = target.size(); end != std::string_view::npos && end > 0;
         end = target.rfind('.', end - 1)) {
      prefixes.insert(target.substr(0, end));
    }
  }
  while (true) {
    const auto call = std::make_shared<v1::Call>();
    ABSL_ASSIGN_OR_RETURN(const bool more, reference.Next(*call));
    if (!more) return absl::OkStatus();
    const std::string name = scope.NameOf(*call);
    if (call->left_out() || !prefixes.contains(name)) continue;
    if (targets.contains(name)) records_[name] = call;
    for (const Leaf& leaf : LeavesOf(call)) {
      for (const std::string& row : Spellings(name, leaf)) {
        if (!targets.contains(row)) continue;
        records_[name] = call;
        rows_[row] = {name, leaf};
      }
    }
  }
}

void MappedRows::Apply(CallPair& pair) {
  if (mapping_.empty() || pair.tested == nullptr) return;
  const auto adopt = [&](const std::string& name, const CallPointer& call) {
    pair.reference = call;
    pair.reference_name = name;
    pair.loose = true;
  };
  if (const auto entry = mapping_.find(pair.name); entry != mapping_.end()) {
    if (const auto target = records_.find(entry->second); target != records_.end()) {
      adopt(target->first, target->second);
      pair.rows = PairLeaves(LeavesOf(pair.tested), LeavesOf(pair.reference), nullptr);
      used_.insert(pair.name);
    }
  }
  for (LeafPair& row : pair.rows) {
    if (!row.tested) continue;
    for (const std::string& name : Spellings(pair.name, *row.tested)) {
      const auto entry = mapping_.find(name);
      const auto target = entry == mapping_.end() ? rows_.end() : rows_.find(entry->second);
      if (target == rows_.end()) continue;
      std::tie(row.mapped_record, row.reference) = target->second;
      if (pair.reference == nullptr) adopt(row.mapped_record, row.reference->call);
      used_.insert(name);
    }
  }
}

bool IsLossOfTensor(const absl::Status& failure, const v1::Tensor& tensor) {
  // Retention may have removed a stored tensor's bytes.
  return absl::IsNotFound(failure) || absl::IsResourceExhausted(failure) ||
         !tensor.content().dump_file().empty();
}

absl::StatusOr<bool> Measure(CallCursor& tested, CallCursor& reference, int64_t most_bytes,
                             LeafPair& row) {
  if (!row.tensors()) return true;
  const v1::Tensor &a = row.tested->AsTensor(), &b = row.reference->AsTensor();
  row.shapes_differ = !std::ranges::equal(a.shape(), b.shape());
  if (row.shapes_differ) return true;
  if (std::optional<Difference> same = BySameContent(a, b)) {
    row.difference = *std::move(same);
    return true;
  }
  bool whole = true;
  const bool readable =
      a.has_content() && b.has_content() && Info(a.dtype()).size > 0 && Info(b.dtype()).size > 0;
  if (readable && std::max(BytesOf(a), BytesOf(b)) > static_cast<double>(most_bytes)) {
    row.remark = "It is too large to hold, so only its statistics are compared.";
  } else if (readable) {
    const auto own = ReadElements(tested, *row.tested->call, row.tested->tensor);
    const auto other = ReadElements(reference, *row.reference->call, row.reference->tensor);
    if (own.ok() && other.ok()) {
      row.difference = ByElements(a, b, own->data(), other->data());
      return true;
    }
    const absl::Status& failure = own.ok() ? other.status() : own.status();
    if (!IsLossOfTensor(failure, own.ok() ? b : a)) return failure;
    row.remark = absl::StrCat(failure.message(), "; only its statistics are compared.");
    whole = false;
  }
  row.difference = ByStatistics(a, b);
  return whole;
}

}  // namespace probe::compare
