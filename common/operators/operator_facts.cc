#include "common/operators/operator_facts.h"

#include <algorithm>
#include <array>
#include <deque>
#include <ranges>
#include <unordered_set>

namespace probe {
namespace {

// "layernorm" for "native_layer_norm_backward", "layer_norm" and "LayerNorm".
std::string FamilyOf(std::string_view stem) {
  std::string family;
  for (const char c : stem) {
    if (c != '_') family += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  constexpr std::string_view kNative = "native", kBackward = "backward";
  if (family.starts_with(kNative)) family.erase(0, kNative.size());
  if (family.ends_with(kBackward)) family.resize(family.size() - kBackward.size());
  if (const size_t size = family.size();
      size > 2 && family.back() == 'd' && family[size - 2] >= '1' && family[size - 2] <= '3') {
    family.resize(size - 2);
  }
  return family;
}

// One word of a row.
struct Entry {
  Entry(Fact fact, std::string_view word)
      : fact(fact),
        word(word),
        exception(word.starts_with('-')),
        any_start(word.starts_with('*')),
        any_end(word.ends_with('*')) {
    if (exception || any_start) word.remove_prefix(1);
    if (any_end) word.remove_suffix(1);
    text = HoldsForFamily(fact) ? FamilyOf(word) : word;
  }

  bool Matches(std::string_view key) const {
    if (any_start) return any_end ? key.find(text) != key.npos : key.ends_with(text);
    return any_end ? key.starts_with(text) : key == text;
  }

  Fact fact;
  std::string_view word;
  bool exception, any_start, any_end;
  std::string text;
};

struct Index {
  struct OfFact {
    std::unordered_set<std::string_view> whole;
    std::vector<const Entry*> patterns;  // The exceptions come first.
  };

  Index() {
    for (const OperatorRow& row : OperatorTable()) {
      OfFact& of = by_fact[static_cast<uint8_t>(row.fact)];
      for (const auto word : std::views::split(row.stems, ' ')) {
        const Entry& entry =
            entries.emplace_back(row.fact, std::string_view(word.begin(), word.end()));
        if (entry.exception || entry.any_start || entry.any_end) {
          of.patterns.insert(entry.exception ? of.patterns.begin() : of.patterns.end(), &entry);
        } else {
          of.whole.insert(entry.text);
        }
      }
    }
  }

  std::deque<Entry> entries;
  std::array<OfFact, UINT8_MAX + 1> by_fact;
};

const Index& TheIndex() {
  static const Index* const index = new Index;  // Operators still run while the process exits.
  return *index;
}

}  // namespace

bool OperatorFacts::Has(Fact fact) const {
  if (HoldsForFamily(fact) && family_.empty()) family_ = FamilyOf(stem_);
  const std::string_view key = HoldsForFamily(fact) ? family_ : stem_;
  const Index::OfFact& of = TheIndex().by_fact[static_cast<uint8_t>(fact)];
  for (const Entry* pattern : of.patterns) {
    if (pattern->Matches(key)) return !pattern->exception;
  }
  return of.whole.contains(key);
}

bool OperatorFacts::IsStaged(bool backward) const {
  // A convolution's gradients are commonly added up window by window, or sample by sample.
  return Has(Fact::kAttention) || Has(Fact::kUsesMatrixProducts) || Has(Fact::kRecurrent) ||
         Has(Fact::kFourier) || (backward && Has(Fact::kConvolution));
}

bool Communicates(std::string_view space) {
  return IsOneOf(space, {"c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional",
                         "_dtensor", "symm_mem"});
}

bool HidesWrite(std::string_view name, std::string_view argument) {
  const OperatorFacts facts(name);
  if (facts.stem() == "all_gather_copy_in") return argument == "all_gather_output";
  return IsOneOf(argument, {"running_mean", "running_var"}) &&
         facts.Has(Fact::kWritesRunningStatistics);
}

std::vector<std::string> UnmatchedTableEntries(std::span<const std::string> names) {
  std::vector<std::string> stems, families, unmatched;
  for (const std::string& name : names)
    families.push_back(FamilyOf(stems.emplace_back(StemOf(name))));
  for (const Entry& entry : TheIndex().entries) {
    if (std::ranges::none_of(HoldsForFamily(entry.fact) ? families : stems,
                             [&](const std::string& key) { return entry.Matches(key); })) {
      unmatched.emplace_back(entry.word);
    }
  }
  return unmatched;
}

}  // namespace probe
