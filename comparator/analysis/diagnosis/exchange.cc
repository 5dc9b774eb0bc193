#include "comparator/analysis/diagnosis/exchange.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/record/group_ranks.h"
#include "common/record/record.h"
#include "comparator/rules/profile.h"

namespace probe {
namespace {

using Kind = Exchange::Kind;

// The arguments of an operator of c10d, or of a function of torch.distributed.
struct Form {
  std::string_view name;
  Kind kind;
  std::string_view input, output;
  std::string_view positional = "";  // A function's parameters; an operator's come with names.
};

constexpr std::array<Form, 21> kOperators = {{
    {"allreduce_", Kind::kAllReduce, "tensors", "tensors"},
    {"allreduce_coalesced_", Kind::kAllReduce, "tensors", "tensors"},
    {"reduce_", Kind::kReduce, "tensors", "tensors"},
    {"broadcast_", Kind::kBroadcast, "tensors", "tensors"},
    {"allgather_", Kind::kAllGather, "input_tensors", "output_tensors"},
    {"_allgather_base_", Kind::kAllGather, "input_tensor", "output_tensor"},
    {"allgather_coalesced_", Kind::kAllGather, "input_list", "output_lists"},
    {"allgather_into_tensor_coalesced_", Kind::kAllGather, "inputs", "outputs"},
    {"gather_", Kind::kGather, "input_tensors", "output_tensors"},
    {"gather_into_tensor_", Kind::kGather, "input_tensor", "output_tensor"},
    {"scatter_", Kind::kScatter, "input_tensors", "output_tensors"},
    {"reduce_scatter_", Kind::kReduceScatter, "input_tensors", "output_tensors"},
    {"_reduce_scatter_base_", Kind::kReduceScatter, "input_tensor", "output_tensor"},
    {"reduce_scatter_tensor_coalesced_", Kind::kReduceScatter, "inputs", "outputs"},
    {"alltoall_", Kind::kAllToAll, "input_tensors", "output_tensors"},
    {"alltoall_base_", Kind::kAllToAll, "input", "output"},
    {"send", Kind::kSend, "tensors", ""},
    {"recv_", Kind::kReceive, "", "tensors"},
    {"recv_any_source_", Kind::kReceive, "", "tensors"},
    {"barrier", Kind::kBarrier, "", ""},
    {"monitored_barrier_", Kind::kBarrier, "", ""},
}};

constexpr std::string_view kGatherBase = "output_tensor input_tensor group";
constexpr std::array<Form, 17> kFunctions = {{
    {"all_reduce", Kind::kAllReduce, "tensor", "tensor", "tensor op group"},
    {"reduce", Kind::kReduce, "tensor", "tensor", "tensor dst op group"},
    {"broadcast", Kind::kBroadcast, "tensor", "tensor", "tensor src group"},
    {"all_gather", Kind::kAllGather, "tensor", "tensor_list", "tensor_list tensor group"},
    {"all_gather_into_tensor", Kind::kAllGather, "input_tensor", "output_tensor", kGatherBase},
    {"_all_gather_base", Kind::kAllGather, "input_tensor", "output_tensor", kGatherBase},
    {"gather", Kind::kGather, "tensor", "gather_list", "tensor gather_list dst group"},
    {"scatter", Kind::kScatter, "scatter_list", "tensor", "tensor scatter_list src group"},
    {"reduce_scatter", Kind::kReduceScatter, "input_list", "output", "output input_list op group"},
    {"reduce_scatter_tensor", Kind::kReduceScatter, "input", "output", "output input op group"},
    {"_reduce_scatter_base", Kind::kReduceScatter, "input", "output", "output input op group"},
    {"all_to_all", Kind::kAllToAll, "input_tensor_list", "output_tensor_list",
     "output_tensor_list input_tensor_list group"},
    {"all_to_all_single", Kind::kAllToAll, "input", "output",
     "output input output_split_sizes input_split_sizes group"},
    {"send", Kind::kSend, "tensor", "", "tensor dst group tag"},
    {"isend", Kind::kSend, "tensor", "", "tensor dst group tag"},
    {"recv", Kind::kReceive, "", "tensor", "tensor src group tag"},
    {"irecv", Kind::kReceive, "", "tensor", "tensor src group tag"},
}};

const Form* FormNamed(std::span<const Form> forms, std::string_view name) {
  const auto found = std::ranges::find(forms, name, &Form::name);
  return found == forms.end() ? nullptr : &*found;
}

// Finds a call's arguments by name.
class Arguments {
 public:
  Arguments(const v1::Call& call, const Form& form)
      : call_(call), positional_(absl::StrSplit(form.positional, ' ', absl::SkipEmpty())) {}

  // -1 if it was not given.
  int Position(std::string_view name) const {
    for (int i = 0; i < call_.arguments_size() && !name.empty(); ++i) {
      const v1::Argument& argument = call_.arguments(i);
      if (argument.has_name() ? argument.name().text() == name
                              : i < std::ssize(positional_) && positional_[i] == name) {
        return i;
      }
    }
    return -1;
  }

  // The first of these that was given, or null.
  const v1::Value* Find(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      if (const int at = Position(name); at >= 0) return &call_.arguments(at).value();
    }
    return nullptr;
  }

 private:
  const v1::Call& call_;
  const std::vector<std::string_view> positional_;
};

const v1::Value& Field(const v1::Value* object, std::string_view name) {
  if (object == nullptr) return v1::Value::default_instance();
  for (const v1::Argument& field :
       (object->has_dict() ? object->dict() : object->described()).items()) {
    if (field.name().text() == name) return field.value();
  }
  return v1::Value::default_instance();
}

void AddTensors(const v1::Value* value, std::vector<uint32_t>& positions) {
  if (value != nullptr) ForEachTensor(*value, [&](uint32_t at) { positions.push_back(at); });
}

std::optional<uint32_t> RankIn(const v1::Value* value) {
  if (value == nullptr || !value->has_integer()) return std::nullopt;
  return static_cast<uint32_t>(value->integer());
}

std::string ReductionIn(const v1::Value* value) {
  if (value == nullptr) return "SUM";
  const std::string& text = (value->has_text() ? *value : Field(value, "value")).text().text();
  return text.substr(text.rfind('.') + 1);
}

// An operator has its writes. In a dump it has them as results, and a function its arguments again.
std::vector<uint32_t> Outputs(const v1::Call& call, bool function, int argument,
                              const std::vector<uint32_t>& buffers) {
  std::vector<uint32_t> outputs;
  if (function) {
    if (argument >= 0 && call.results_size() == call.arguments_size()) {
      AddTensors(&call.results(argument), outputs);
    }
  } else if (call.kind() == v1::Call::KIND_FUNCTION) {
    for (const v1::Value& result : call.results()) AddTensors(&result, outputs);
  } else {
    for (const v1::Write& write : call.writes()) outputs.push_back(write.after());
  }
  if (outputs.size() != buffers.size()) outputs.clear();
  return outputs;
}

// Clears what the call names and does not use on this rank.
void DropUnused(uint32_t rank, Exchange& exchange) {
  if (!exchange.root) return;
  const bool root = exchange.root == rank;
  const bool spreads = exchange.kind == Kind::kBroadcast || exchange.kind == Kind::kScatter;
  if (spreads && !root) exchange.inputs.clear();
  if (!spreads && !root) exchange.buffers = exchange.outputs = {};
}

}  // namespace

std::string_view Exchange::Word() const {
  constexpr std::array<std::string_view, 11> kWords = {
      "barrier", "all-reduce",     "reduce",     "broadcast", "all-gather", "gather",
      "scatter", "reduce-scatter", "all-to-all", "send",      "receive"};
  return kWords[static_cast<size_t>(kind)];
}

std::string ExchangeReader::SetGroup(const v1::Call& call, const v1::Value* group,
                                     Exchange& exchange) {
  std::vector<uint32_t> listed;
  if (!call.has_collective()) {
    for (const v1::Value& rank : Field(group, "group_ranks").list().items()) {
      listed.push_back(rank.integer());
    }
    exchange.ranks_guessed = listed.empty();
    for (auto rank = job_.begin(); exchange.ranks_guessed && rank != job_.end(); ++rank) {
      listed.push_back(rank->first);
    }
    // With one of the first ranks missing, they are surely not all.
    if (exchange.ranks_guessed && (listed.size() < 2 || listed.back() >= listed.size())) {
      listed.clear();
    }
  }
  const std::string name = call.has_collective() ? call.collective().group().text()
                                                 : absl::StrCat("of ", absl::HashOf(listed));
  Ranks& ranks = groups_[absl::StrCat(name, " ", call.collective().ranks().text())];
  if (ranks == nullptr) {
    ranks = std::make_shared<const std::vector<uint32_t>>(
        call.has_collective() ? GroupRanks(call.collective()) : std::move(listed));
  }
  exchange.ranks = ranks;
  return absl::StrCat(name, "@", ranks->empty() ? 0 : ranks->front());
}

// Messages pair up in order within a tag, but a record numbers them within its channel.
void ExchangeReader::NumberMessage(const std::string& group, std::optional<uint32_t> peer,
                                   int64_t tag, std::optional<uint32_t> sequence,
                                   Exchange& exchange) {
  const bool sends = exchange.kind == Kind::kSend;
  exchange.ranks_guessed = false;
  exchange.ranks = std::make_shared<const std::vector<uint32_t>>(
      sends ? std::vector{rank_, peer.value_or(rank_)} : std::vector{peer.value_or(rank_), rank_});
  // A receive from any rank takes a message from a channel that is not known.
  const std::string any_source = group + " from any";
  if (!peer) broken_.insert(any_source);
  const std::string channel = absl::StrCat(group, " ", absl::StrJoin(*exchange.ranks, ">"));
  if (const uint32_t counted = counts_[channel]++; sequence && sequence != counted) {
    broken_.insert(channel);
  }
  if (!peer || broken_.contains(channel) || (!sends && broken_.contains(any_source))) return;
  const std::string tagged = absl::StrCat(channel, " tag ", tag);
  exchange.key = absl::StrCat(tagged, " #", counts_[tagged]++);
}

std::vector<Exchange> ExchangeReader::ReadBatch(const v1::Call& call) {
  std::vector<Exchange> exchanges;
  if (call.arguments().empty()) return exchanges;
  const auto& items = call.arguments(0).value().list().items();
  const auto& after = (call.results().empty() ? v1::Value::default_instance() : call.results(0));
  for (int i = 0; i < items.size(); ++i) {
    Exchange& exchange = exchanges.emplace_back();
    const bool sends = Field(&items[i], "op").text().text() == "isend";
    exchange.kind = sends ? Kind::kSend : Kind::kReceive;
    AddTensors(&items[i], sends ? exchange.inputs : exchange.buffers);
    if (!sends && i < after.list().items_size())
      AddTensors(&after.list().items(i), exchange.outputs);
    NumberMessage(call.collective().group().text(), RankIn(&Field(&items[i], "peer")),
                  Field(&items[i], "tag").integer(), std::nullopt, exchange);
  }
  return exchanges;
}

std::vector<Exchange> ExchangeReader::Read(const v1::Call& call) {
  std::string_view name = call.op().name().text();
  const bool function = absl::ConsumePrefix(&name, "Distributed.");
  if (call.gradient() || call.left_out() || call.kind() > v1::Call::KIND_FUNCTION ||
      (function ? call.has_collective() && !IsFromDump(call) : !call.has_collective())) {
    return {};
  }
  if (function && name == "batch_isend_irecv") return ReadBatch(call);
  if (!absl::ConsumePrefix(&name, "c10d::")) absl::ConsumePrefix(&name, "C10d.");
  const Form* form = function ? FormNamed(kFunctions, name) : FormNamed(kOperators, name);
  if (form == nullptr) return {};

  const Arguments arguments(call, *form);
  Exchange exchange{.kind = form->kind};
  exchange.coalesced = name.ends_with("coalesced_") && name != "allgather_coalesced_";
  AddTensors(arguments.Find({form->input}), exchange.inputs);
  AddTensors(arguments.Find({form->output}), exchange.buffers);
  exchange.outputs = Outputs(call, function, arguments.Position(form->output), exchange.buffers);
  if (exchange.reduces()) exchange.reduction = ReductionIn(arguments.Find({"reduce_op", "op"}));
  if (const v1::Value* splits = arguments.Find({"input_split_sizes"})) {
    for (const v1::Value& rows : splits->list().items()) exchange.splits.push_back(rows.integer());
  }
  const v1::Collective& collective = call.collective();
  std::optional<uint32_t> peer, sequence;
  if (collective.has_peer()) peer = collective.peer();
  if (call.has_collective()) {
    sequence = collective.sequence();
  } else {
    peer = RankIn(arguments.Find({"src", "dst"}));
  }
  if (exchange.message()) {
    const v1::Value* tag = arguments.Find({"tag"});
    NumberMessage(collective.group().text(), peer, tag == nullptr ? 0 : tag->integer(), sequence,
                  exchange);
    return {exchange};
  }
  const std::string group = SetGroup(call, arguments.Find({"group"}), exchange);
  const bool from_first = form->kind == Kind::kGather || form->kind == Kind::kScatter;
  exchange.root = !peer && from_first && arguments.Find({"group_dst", "group_src"}) == nullptr
                      ? std::optional<uint32_t>(0)
                      : peer;
  DropUnused(rank_, exchange);
  const uint32_t counted = counts_[group]++;
  if (std::ranges::count(*exchange.ranks, rank_) > 0) {
    exchange.key = absl::StrCat(group, " #", sequence.value_or(counted));
    // A job may go through the same step twice.
    absl::StrAppend(&exchange.key, "/", counts_[exchange.key]++);
  }
  return {exchange};
}

}  // namespace probe
