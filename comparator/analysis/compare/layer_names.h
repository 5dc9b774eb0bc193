// What the reference calls the tested run's modules.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

// "blocks.0.qkv" and "Linear" for the label "blocks.0.qkv.Linear".
std::string_view ModulePath(const v1::Label& module);
std::string_view ModuleClass(const v1::Label& module);

class LayerNames {
 public:
  // Each is a class and the name of one of its children.
  using Rules = absl::flat_hash_set<std::pair<std::string, std::string>>;

  // Borrows both, and adds to `used` each rule that it applies.
  LayerNames(const v1::CompareOptions& options, Rules& used)
      : rules_(options.layer_mapping()), used_(used) {}

  // Notes the classes of the modules that a tested call names. Rules go by class, so all of a step
  // must be learnt before anything is mapped.
  void Learn(const v1::Call& call);

  // Rewrites a dotted path from the root, with the longest rule of each module's class.
  std::string Map(std::string_view path) const;
  // Of an API or a parameter of the module at `path`.
  std::string MapMember(std::string_view path, std::string_view member) const;

 private:
  const google::protobuf::Map<std::string, v1::CompareOptions::Layer>& rules_;
  Rules& used_;
  absl::flat_hash_map<std::string, std::string> classes_;
};

}  // namespace probe::compare
