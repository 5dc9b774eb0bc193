#include "comparator/analysis/compare/checkpoints/optimizer_names.h"

namespace probe::compare {
namespace {

using KeyPath = std::vector<std::string>;

// An item's path ends with these: "param_groups", its group, the list's key, and its position.
constexpr int kKeysOfItem = 4;

KeyPath OptimizerOf(const SavedValue& item) {
  return {item.path.begin(), item.path.end() - kKeysOfItem};
}

// The names that a checkpoint's groups give.
class ListedNames {
 public:
  explicit ListedNames(const Checkpoint& checkpoint) {
    for (const SavedValue& value : checkpoint) {
      if (!ListsParameter(value) || value.kind != SavedValue::Kind::kText) continue;
      by_optimizer_[OptimizerOf(value)][PlaceOf(value)] = value.text;
    }
  }

  // The name at the place that `item` has in its optimizer; null if there is none. With
  // `any_optimizer`, the only optimizer counts whatever it is called.
  const std::string* At(const SavedValue& item, bool any_optimizer) const {
    const auto optimizer = any_optimizer && by_optimizer_.size() == 1
                               ? by_optimizer_.begin()
                               : by_optimizer_.find(OptimizerOf(item));
    if (optimizer == by_optimizer_.end()) return nullptr;
    const auto name = optimizer->second.find(PlaceOf(item));
    return name == optimizer->second.end() ? nullptr : &name->second;
  }

 private:
  using Place = std::pair<std::string, std::string>;  // A group, and a position in it.
  static Place PlaceOf(const SavedValue& item) { return {item.path.end()[-3], item.path.back()}; }

  std::map<KeyPath, std::map<Place, std::string>> by_optimizer_;
};

}  // namespace

bool ListsParameter(const SavedValue& value) {
  const KeyPath& path = value.path;
  return path.size() >= kKeysOfItem && path.end()[-kKeysOfItem] == "param_groups" &&
         (path.end()[-2] == "params" || path.end()[-2] == "param_names");
}

NumberedParameters::NumberedParameters(const Checkpoint& own, const Checkpoint& other) {
  const ListedNames own_names(own), other_names(other);
  for (const SavedValue& item : own) {
    if (!ListsParameter(item) || item.kind != SavedValue::Kind::kNumber) continue;
    const std::string* name = own_names.At(item, /*any_optimizer=*/false);
    if (name == nullptr) name = other_names.At(item, /*any_optimizer=*/true);
    if (name == nullptr) continue;
    KeyPath state = OptimizerOf(item);
    state.insert(state.end(), {"state", item.text});
    names_[state] = *name;
  }
}

KeyPath NumberedParameters::Named(KeyPath path) const {
  for (size_t i = 1; i < path.size() && !names_.empty(); ++i) {
    if (path[i - 1] != "state") continue;
    const auto found = names_.find({path.begin(), path.begin() + static_cast<int64_t>(i) + 1});
    if (found != names_.end()) path[i] = found->second;
  }
  return path;
}

}  // namespace probe::compare
