#include "msprobe/vis/vis_file.h"

#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/record/record_names.h"
#include "common/record/value_text.h"
#include "msprobe/vis/vis_slots.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using graph::Graph;
using graph::kNoNode;
using graph::kRoot;
using graph::Marks;
using graph::Node;
using graph::NodeId;
using vis::Json;

constexpr size_t kWriteBytes = 1 << 20;
constexpr int kModuleType = 0, kApiType = 1, kCollectionType = 9;

std::string Dumped(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool IsCall(const Node& node) {
  return node.kind == Node::Kind::kApi || node.kind == Node::Kind::kOperator ||
         node.kind == Node::Kind::kSaved;
}

// A graph with what the file adds to it: collections of the calls that follow each other at the
// root, and each node's worst marks.
class Tree {
 public:
  explicit Tree(const Graph& graph) : graph(graph), worst(graph.size()) {
    const std::vector<NodeId>& top = graph[kRoot].children;
    for (auto first = top.begin(); first != top.end();) {
      const auto end = std::find_if(first, top.end(), [&](NodeId id) {
        return !IsCall(graph[id]) || graph[id].micro_step != graph[*first].micro_step;
      });
      if (end - first < 2) {
        top_names.push_back(graph[*first++].name);
        continue;
      }
      top_names.push_back(CollectionName(collections.size()));
      collections.emplace_back(first, end);
      for (; first != end; ++first) collection_of_[*first] = collections.size() - 1;
    }
    RollUp(kRoot);
  }

  static std::string CollectionName(size_t number) {
    return absl::StrCat("Apis_Between_Modules.", number);
  }

  // Empty unless the node is in one.
  std::string CollectionOf(NodeId id) const {
    const auto found = collection_of_.find(id);
    return found == collection_of_.end() ? "" : CollectionName(found->second);
  }

  // From the root.
  Json PathOf(NodeId id) const {
    if (id == kNoNode) return Json::array();
    Json path = PathOf(graph[id].parent);
    if (std::string collection = CollectionOf(id); !collection.empty()) path.push_back(collection);
    path.push_back(graph[id].name);
    return path;
  }

  const Graph& graph;
  std::vector<Marks> worst;
  std::vector<std::vector<NodeId>> collections;
  std::vector<std::string> top_names;

 private:
  void RollUp(NodeId id) {
    worst[id] = graph[id].marks;
    // The viewer shows that by a colour of its own.
    if (worst[id].unmatched()) worst[id].difference = graph::Difference::kNone;
    for (const NodeId child : graph[id].children) {
      RollUp(child);
      worst[id].Raise(worst[child]);
    }
  }

  absl::flat_hash_map<NodeId, size_t> collection_of_;
};

class Writer {
 public:
  Writer(const VisFile& file, fs::path path) : file_(file), path_(std::move(path)) {}

  absl::Status Write() {
    const Tree tested(*file_.tested.graph);
    Json rest = {{"MicroSteps", tested.graph.micro_steps}, {"OverflowCheck", file_.overflow_check}};
    if (file_.reference.graph == nullptr) {
      text_ = "{";
      ABSL_RETURN_IF_ERROR(WriteGraph(file_.tested, tested, nullptr));
    } else {
      const Tree reference(*file_.reference.graph);
      text_ = R"({"NPU":{)";
      ABSL_RETURN_IF_ERROR(WriteGraph(file_.tested, tested, &reference));
      text_ += R"(},"Bench":{)";
      ABSL_RETURN_IF_ERROR(WriteGraph(file_.reference, reference, &tested));
      text_ += '}';
      constexpr std::array kTasks = {"", "all", "summary", "md5", "structure"};
      rest["ToolTip"] = vis::ToolTip(file_.mode);
      rest["Colors"] = vis::Colours(file_.mode);
      rest["task"] = kTasks[std::min<size_t>(file_.mode, kTasks.size() - 1)];
    }
    absl::StrAppend(&text_, ",", Dumped(rest).substr(1), "\n");
    return AppendToFile(path_, text_);
  }

 private:
  absl::Status WriteGraph(const VisFile::Side& side, const Tree& tree, const Tree* other) {
    side_ = &side;
    tree_ = &tree;
    other_ = other;
    absl::StrAppend(&text_, R"("root":)", Dumped(tree.graph[kRoot].name), R"(,"dump_data_dir":)",
                    Dumped(side.tensor_folder.empty() ? Json() : Json(side.tensor_folder)),
                    R"(,"node":{)");
    for (NodeId id = 0; id < tree.graph.size(); ++id) {
      ABSL_ASSIGN_OR_RETURN(const Json node, NodeOf(id));
      ABSL_RETURN_IF_ERROR(WriteNode(node, /*first=*/id == 0));
    }
    for (size_t number = 0; number < tree.collections.size(); ++number) {
      ABSL_RETURN_IF_ERROR(WriteNode(CollectionOf(number), /*first=*/false));
    }
    text_ += '}';
    return absl::OkStatus();
  }

  absl::Status WriteNode(const Json& node, bool first) {
    absl::StrAppend(&text_, first ? "" : ",", Dumped(node["id"]), ":", Dumped(node));
    if (text_.size() < kWriteBytes) return absl::OkStatus();
    return AppendToFile(path_, std::exchange(text_, {}));
  }

  bool IsTested() const { return side_ == &file_.tested; }

  Json NamesOf(const std::vector<NodeId>& ids) const {
    Json names = Json::array();
    for (const NodeId id : ids) names.push_back(tree_->graph[id].name);
    return names;
  }

  static Json Blank(const std::string& id, int type, const std::string& parent, Json children) {
    return {{"id", id},
            {"node_type", type},
            {"output_data", Json::object()},
            {"input_data", Json::object()},
            {"upnode", parent},
            {"subnodes", std::move(children)},
            {"matched_node_link", Json::array()},
            {"suggestions", Json::object()},
            {"stack_info", Json::array()}};
  }

  // A node of the reference goes where its counterpart does.
  uint32_t MicroStepOf(NodeId id) const {
    const Node& node = tree_->graph[id];
    if (IsTested()) return node.micro_step;
    return node.partner != kNoNode ? other_->graph[node.partner].micro_step
                                   : std::min(node.micro_step, other_->graph.micro_steps - 1);
  }

  Json DataOf(const Marks& marks) const {
    Json data = Json::object();
    if (const std::optional<double> index = vis::PrecisionIndex(marks); index && IsTested()) {
      data["precision_index"] = *index;
      if (file_.mode == v1::ComparedPlace::MODE_MD5) {
        data["Result"] = marks.difference == graph::Difference::kIdentical ? "pass" : "Different";
      }
    }
    if (file_.overflow_check && marks.overflow != graph::Overflow::kNone) {
      data["overflow_level"] = WordOf(marks.overflow);
    }
    return data;
  }

  Json LinkOf(const graph::Link& link) const {
    const auto* ends = side_->links->EndsOf(link);
    Json partners = Json::object();
    for (const uint32_t rank : *link.ranks) {
      if (ends == nullptr || rank == tree_->graph.rank || !ends->contains(rank)) continue;
      const RankLinks::End& end = ends->at(rank);
      const std::optional<double> index = vis::PrecisionIndex(end.marks);
      std::string standing(file_.overflow_check ? WordOf(end.marks.overflow) : "");
      if (!file_.overflow_check && index && IsTested()) standing = PythonReal(*index);
      partners[absl::StrCat(rank)] = Json::array({standing.empty() ? "Nan" : standing, end.name});
    }
    if (partners.empty()) return nullptr;
    constexpr std::array kTypes = {"send", "receive", "send_receive"};
    return {{"communications_type", kTypes[static_cast<size_t>(link.direction)]},
            {"nodes_info", std::move(partners)}};
  }

  void AddLinks(NodeId id, Json& node) const {
    const auto links = tree_->graph.links.find(id);
    if (links == tree_->graph.links.end()) return;
    Json found = Json::array();
    for (const graph::Link& link : links->second) {
      if (Json matched = LinkOf(link); !matched.is_null()) found.push_back(std::move(matched));
    }
    if (!found.empty()) node["matched_distributed"] = found.size() == 1 ? found[0] : found;
  }

  absl::StatusOr<Json> NodeOf(NodeId id) const {
    const Graph& graph = tree_->graph;
    const Node& node = graph[id];
    std::string parent = tree_->CollectionOf(id);
    const bool at_root = node.parent == kRoot && parent.empty();
    if (parent.empty()) parent = id == kRoot ? "None" : graph[node.parent].name;
    // The viewer does not open an API, so one that holds operators passes for a module.
    Json json = Blank(node.name, IsCall(node) && node.children.empty() ? kApiType : kModuleType,
                      parent, id == kRoot ? Json(tree_->top_names) : NamesOf(node.children));
    ABSL_ASSIGN_OR_RETURN(const std::vector<compare::Leaf> values, graph.Values(id));
    v1::ComparedCall compared;
    if (node.rows.size > 0) ABSL_RETURN_IF_ERROR(graph.spill.Get(node.rows, compared));
    vis::AddSlots(node.name, values, compared, file_.mode, json);
    if (other_ != nullptr) json["matched_node_link"] = other_->PathOf(node.partner);
    const std::vector<v1::Frame>& stack = graph.stacks[node.stack];
    const v1::Frame* own = OwnFrame(stack);
    for (const v1::Frame& frame : stack) {
      if (file_.complete_stack || &frame == own) json["stack_info"].push_back(FrameText(frame));
    }
    if (at_root) json["micro_step_id"] = MicroStepOf(id);
    json["data"] = DataOf(tree_->worst[id]);
    if (other_ != nullptr && node.partner == kNoNode) json["data"].erase("precision_index");
    AddLinks(id, json);
    return json;
  }

  Json CollectionOf(size_t number) const {
    const std::vector<NodeId>& members = tree_->collections[number];
    const std::string& root = tree_->graph[kRoot].name;
    Json json = Blank(Tree::CollectionName(number), kCollectionType, root, NamesOf(members));
    Marks worst;
    for (const NodeId id : members) {
      worst.Raise(tree_->worst[id]);
      const NodeId partner = tree_->graph[id].partner;
      if (partner == kNoNode || json["matched_node_link"].size() > 1) continue;
      // Where its members' counterparts stand alone, it is matched with what holds them.
      json["matched_node_link"] = Json::array({root});
      const std::string theirs = other_->CollectionOf(partner);
      if (!theirs.empty()) json["matched_node_link"].push_back(theirs);
    }
    json["micro_step_id"] = MicroStepOf(members[0]);
    json["data"] = DataOf(worst);
    return json;
  }

  const VisFile& file_;
  const fs::path path_;
  std::string text_;
  // Of the graph that is being written.
  const VisFile::Side* side_ = nullptr;
  const Tree* tree_ = nullptr;
  const Tree* other_ = nullptr;
};

}  // namespace

void RankLinks::Add(const Graph& graph) {
  for (const auto& [id, links] : graph.links) {
    // An API may have no record, and only operators that do.
    Marks marks = graph[id].marks;
    for (const NodeId child : graph[id].children) marks.Raise(graph[child].marks);
    for (const graph::Link& link : links) {
      if (!link.key.empty()) ends_[link.key][graph.rank] = {graph[id].name, marks};
    }
  }
}

const std::map<uint32_t, RankLinks::End>* RankLinks::EndsOf(const graph::Link& link) const {
  const auto found = ends_.find(link.key);
  return found == ends_.end() ? nullptr : &found->second;
}

absl::Status VisFile::Write(const fs::path& path) const {
  const fs::path partial = fs::path(path) += ".partial";
  std::error_code error;
  fs::remove(partial, error);
  const absl::Cleanup tidy = [&] { fs::remove(partial, error); };
  ABSL_RETURN_IF_ERROR(Writer(*this, partial).Write());
  fs::rename(partial, path, error);
  return error ? absl::ErrnoToStatus(error.value(), "cannot write " + path.string())
               : absl::OkStatus();
}

}  // namespace probe
