// msprobe's .vis file, which its TensorBoard plug-in reads. docs/graph.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/graph/graph.h"

namespace probe {

// The nodes that take part in each exchange of one step of one run.
class RankLinks {
 public:
  struct End {
    std::string name;
    graph::Marks marks;
  };

  void Add(const graph::Graph& graph);
  // By rank. Null if the link has no key.
  const std::map<uint32_t, End>* EndsOf(const graph::Link& link) const;

 private:
  absl::flat_hash_map<std::string, std::map<uint32_t, End>> ends_;
};

struct VisFile {
  struct Side {
    const graph::Graph* graph = nullptr;
    const RankLinks* links = nullptr;
    std::string tensor_folder;  // Empty for none.
  };

  // A node at a time. The file appears once it is whole.
  absl::Status Write(const std::filesystem::path& path) const;

  Side tested;
  Side reference;  // With no graph unless two are compared.
  v1::ComparedPlace::Mode mode = v1::ComparedPlace::MODE_UNSPECIFIED;
  bool overflow_check = false;
  bool complete_stack = false;
};

}  // namespace probe
