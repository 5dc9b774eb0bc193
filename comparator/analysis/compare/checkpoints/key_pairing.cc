#include "comparator/analysis/compare/checkpoints/key_pairing.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/operators/operator_name.h"
#include "comparator/analysis/compare/checkpoints/optimizer_names.h"
#include "comparator/analysis/compare/values/names.h"

namespace probe::compare {
namespace {

constexpr int kMostRenamedSections = 8;
// The end of a name that more tensors than this have, such as "weight", tells nothing.
constexpr size_t kMostNamesakes = 16;

struct KeyedValue {
  bool is_tensor() const {
    return value->kind == SavedValue::Kind::kTensor || value->kind == SavedValue::Kind::kUnreadable;
  }

  const SavedValue* value;
  std::string name;
  // The lengths of the starts of `name` that are dicts' keys, such as "model.". The first is 0.
  std::vector<size_t> sections = {0};
  KeyedValue* partner = nullptr;
};

using KeyedValues = std::vector<KeyedValue>;

// A parameter's name or number is no section, and nor is anything inside it.
bool MayBeSection(std::string_view key) {
  return key.find('.') == key.npos && !std::ranges::all_of(key, absl::ascii_isdigit);
}

KeyedValues KeyedValuesOf(const Checkpoint& own, const Checkpoint& other) {
  const NumberedParameters parameters(own, other);
  KeyedValues keyed;
  absl::flat_hash_set<std::string> taken;
  for (const SavedValue& value : own) {
    if (ListsParameter(value)) continue;
    KeyedValue& entry = keyed.emplace_back(&value);
    bool in_sections = true;
    for (const std::string& saved : parameters.Named(value.path)) {
      const std::string key = CanonicalName(saved);
      if (key.empty()) continue;
      if (!entry.name.empty()) {
        entry.name += '.';
        if (in_sections) entry.sections.push_back(entry.name.size());
      }
      entry.name += key;
      in_sections = in_sections && MayBeSection(key);
    }
    // Two names that differ only in their wrappers must stay two.
    if (entry.name.empty() || !taken.insert(entry.name).second) {
      entry = {&value, SavedName(value)};
      if (!taken.insert(entry.name).second) absl::StrAppend(&entry.name, "#", keyed.size());
    }
  }
  return keyed;
}

// The starts of the names in the tested checkpoint and in the reference that mean the same.
using Starts = std::pair<std::string, std::string>;

void PairUnder(const Starts& starts, KeyedValues& tested, KeyedValues& reference) {
  absl::flat_hash_map<std::string_view, KeyedValue*> by_rest;
  for (KeyedValue& entry : reference) {
    if (entry.partner != nullptr || !entry.name.starts_with(starts.second)) continue;
    by_rest[std::string_view(entry.name).substr(starts.second.size())] = &entry;
  }
  for (KeyedValue& entry : tested) {
    if (entry.partner != nullptr || !entry.name.starts_with(starts.first)) continue;
    const auto found = by_rest.extract(std::string_view(entry.name).substr(starts.first.size()));
    if (found.empty()) continue;
    entry.partner = found.mapped();
    entry.partner->partner = &entry;
  }
}

// One way to cut the name of a tensor that has no partner.
struct NameCut {
  std::string_view start, rest;
  bool in_key = false;  // The start ends inside a key, as "model." does in "model.head.weight".
};

// A section in which something has a partner has not been renamed. A key is cut only as a last
// resort, or a layer that was renamed would go unreported.
std::vector<NameCut> CutsOfUnpaired(const KeyedValues& entries) {
  absl::flat_hash_set<std::string_view> settled;
  for (const KeyedValue& entry : entries) {
    if (entry.partner == nullptr || !entry.is_tensor()) continue;
    for (const size_t length : entry.sections) settled.emplace(entry.name.data(), length);
  }
  std::vector<NameCut> cuts;
  for (const KeyedValue& entry : entries) {
    if (entry.partner != nullptr || !entry.is_tensor()) continue;
    const std::string_view name = entry.name;
    for (const size_t length : entry.sections) {
      if (length > 0 && settled.contains(name.substr(0, length))) continue;
      cuts.push_back({name.substr(0, length), name.substr(length)});
    }
    if (const size_t dot = name.find('.', entry.sections.back());
        dot != name.npos && settled.empty()) {
      cuts.push_back({name.substr(0, dot + 1), name.substr(dot + 1), /*in_key=*/true});
    }
  }
  return cuts;
}

bool HasWord(std::string_view start, std::initializer_list<std::string_view> words) {
  const std::vector<std::string> own =
      absl::StrSplit(absl::AsciiStrToLower(start), absl::ByAnyChar("._- "));
  return std::ranges::any_of(own, [&](const std::string& word) { return IsOneOf(word, words); });
}

bool NamesModel(std::string_view start) {
  return HasWord(start, {"model", "state", "net", "network", "weights"});
}

bool NamesCopy(std::string_view start) {
  return HasWord(start, {"ema", "swa", "avg", "average", "averaged", "shadow", "teacher", "target",
                         "best", "ref"});
}

// The starts under which the most tensors would pair, if half of those under either would.
std::optional<Starts> BestStarts(const KeyedValues& tested, const KeyedValues& reference) {
  absl::flat_hash_map<std::string_view, std::vector<NameCut>> by_rest;
  absl::flat_hash_map<std::string_view, size_t> under_tested, under_reference;
  for (const NameCut& cut : CutsOfUnpaired(reference)) {
    by_rest[cut.rest].push_back(cut);
    ++under_reference[cut.start];
  }
  std::map<std::pair<std::string_view, std::string_view>, size_t> votes;
  for (const NameCut& cut : CutsOfUnpaired(tested)) {
    ++under_tested[cut.start];
    const auto namesakes = by_rest.find(cut.rest);
    if (namesakes == by_rest.end() || namesakes->second.size() > kMostNamesakes) continue;
    for (const NameCut& other : namesakes->second) {
      if (!cut.in_key || !other.in_key) ++votes[{cut.start, other.start}];
    }
  }
  std::erase_if(votes, [&](const auto& vote) {
    return 2 * vote.second <
           std::min(under_tested[vote.first.first], under_reference[vote.first.second]);
  });
  // Of equals, the model itself wins over a copy such as its EMA, and then the outermost section.
  const auto merit = [](const auto& vote) {
    const auto& [own, other] = vote.first;
    return std::tuple(vote.second, -NamesCopy(own) - NamesCopy(other),
                      -std::ranges::count(own, '.') - std::ranges::count(other, '.'),
                      NamesModel(own) + NamesModel(other));
  };
  const auto best = std::ranges::max_element(votes, {}, merit);
  return best == votes.end() ? std::nullopt : std::optional(Starts(best->first));
}

// Decides which values that only one checkpoint has are no difference.
class LoneValues {
 public:
  LoneValues(const KeyedValues& own, const KeyedValues& other)
      : other_is_flat_(std::ranges::all_of(
            other, [](const KeyedValue& entry) { return entry.value->path.size() <= 1; })) {
    for (const KeyedValue& entry : own) {
      if (entry.partner == nullptr || !entry.is_tensor()) continue;
      paired_dicts_.insert(DictOf(*entry.value));
      if (entry.value->identity != nullptr) paired_.emplace(entry.value->identity, &entry);
    }
  }

  // Whether the value should be passed over. It is then counted in the notes.
  bool Excuse(const KeyedValue& entry) {
    const SavedValue& value = *entry.value;
    // Weights alone are being compared with the weights within a whole training state.
    if (other_is_flat_ && !paired_dicts_.empty() && !paired_dicts_.contains(DictOf(value))) {
      if (entry.is_tensor() && beside_++ == 0) first_beside_ = entry.name;
      return true;
    }
    const auto twin = paired_.find(value.identity);
    if (twin == paired_.end() || twin->second->value->shape != value.shape) return false;
    if (tied_++ == 0) first_tied_ = absl::StrCat(entry.name, " is ", twin->second->name);
    return true;
  }

  void AddNotes(std::string_view whose, std::vector<std::string>& notes) const {
    if (beside_ > 0) {
      notes.push_back(absl::StrCat("Left out ", Counted(beside_, "tensor"), " that only ", whose,
                                   " has beside its weights, beginning with ", first_beside_, "."));
    }
    if (tied_ > 0) {
      notes.push_back(absl::StrCat("Only ", whose, " has ", Counted(tied_, "further name"),
                                   " for tied weights: ", first_tied_, "."));
    }
  }

 private:
  static std::vector<std::string> DictOf(const SavedValue& value) {
    return {value.path.begin(), value.path.end() - (value.path.empty() ? 0 : 1)};
  }

  const bool other_is_flat_;
  std::set<std::vector<std::string>> paired_dicts_;
  absl::flat_hash_map<const void*, const KeyedValue*> paired_;
  uint64_t beside_ = 0, tied_ = 0;
  std::string first_beside_, first_tied_;
};

}  // namespace

std::string SavedName(const SavedValue& value) {
  return value.path.empty() ? "the value" : absl::StrJoin(value.path, ".");
}

bool BelongsToOptimizer(const SavedValue& value) {
  const std::vector<std::string>& path = value.path;
  return std::ranges::count(path, "param_groups") > 0 ||
         (path.size() >= 3 && path.end()[-3] == "state" && !MayBeSection(path.end()[-2]));
}

KeyPairing PairKeys(const Checkpoint& tested, const Checkpoint& reference) {
  KeyedValues own = KeyedValuesOf(tested, reference), other = KeyedValuesOf(reference, tested);
  KeyPairing pairing;
  PairUnder({}, own, other);
  for (int round = 0; round < kMostRenamedSections; ++round) {
    const std::optional<Starts> starts = BestStarts(own, other);
    if (!starts) break;
    PairUnder(*starts, own, other);
    pairing.notes.push_back(absl::StrCat("Paired ", starts->first,
                                         "* of the tested checkpoint with ", starts->second,
                                         "* of the reference."));
  }
  LoneValues only_tested(own, other), only_reference(other, own);
  for (const KeyedValue& entry : own) {
    if (entry.partner == nullptr && only_tested.Excuse(entry)) continue;
    pairing.pairs.push_back(
        {entry.name, entry.value, entry.partner == nullptr ? nullptr : entry.partner->value});
  }
  for (const KeyedValue& entry : other) {
    if (entry.partner != nullptr || only_reference.Excuse(entry)) continue;
    pairing.pairs.push_back({entry.name, nullptr, entry.value});
  }
  only_tested.AddNotes("the tested checkpoint", pairing.notes);
  only_reference.AddNotes("the reference", pairing.notes);
  return pairing;
}

}  // namespace probe::compare
