// What Gloo cannot be made to do: each kind of collective gone wrong, and msprobe's own records.
#include <fstream>

#include <nlohmann/json.hpp>

#include "common/record/group_ranks.h"
#include "comparator/analysis/diagnosis/first_nan.h"
#include "comparator/analysis/diagnosis/rank_check.h"
#include "msprobe/shard/folder_source.h"
#include "tests/support.h"

namespace probe {
namespace {

using Json = nlohmann::ordered_json;
using testing::ElementsAre;
using testing::IsEmpty;

// As msprobe 8.1.1 describes a tensor, but for the spelling of what is not finite.
Json Tensor(const std::vector<double>& values) {
  double sum = 0, squares = 0;
  for (const double value : values) sum += value, squares += value * value;
  const auto number = [&](double value) {
    return std::isnan(squares) ? Json("nan\t")
           : std::isinf(value) ? Json(value > 0 ? "inf" : "-inf")
                               : Json(value);
  };
  return {{"type", "torch.Tensor"},
          {"dtype", "torch.float32"},
          {"shape", {values.size()}},
          {"Max", number(std::ranges::max(values))},
          {"Min", number(std::ranges::min(values))},
          {"Mean", number(sum / std::ssize(values))},
          {"Norm", number(std::sqrt(squares))}};
}

Json Integer(int value) { return {{"type", "int"}, {"value", value}}; }

Json List(const std::vector<Json>& items) { return Json(items); }

class MsprobeDump : public testing::Test {
 protected:
  void Add(int rank, const std::string& api, const std::vector<Json>& inputs,
           const std::vector<Json>& outputs) {
    const std::string name = absl::StrCat(api, ".", counts_[{rank, api}]++, ".forward");
    data_[rank][name] = {
        {"input_args", inputs}, {"input_kwargs", Json::object()}, {"output", outputs}};
  }

  // Between ranks 0 and 1. Its outputs are its arguments again, of which the first has changed.
  void Collective(int rank, const std::string& api, const std::vector<Json>& arguments,
                  const Json& first_after) {
    const Json group = {{"type", "torch.ProcessGroup"}, {"group_ranks", {0, 1}}};
    std::vector<Json> outputs = arguments;
    outputs[0] = first_after;
    outputs.push_back(group);
    Add(rank, "Distributed." + api, arguments, outputs);
    data_[rank].back()["input_kwargs"]["group"] = group;
  }

  std::unique_ptr<RunSource> Open() {
    for (const auto& [rank, data] : data_) {
      const std::filesystem::path path = absl::StrCat(folder_.path(), "/step0/rank", rank);
      std::filesystem::create_directories(path);
      std::ofstream(path / "dump.json")
          << Json{{"task", "statistics"}, {"level", "L1"}, {"data", data}};
    }
    return *OpenFolderSource(folder_.path(), {},
                             [](const std::string& line) { ADD_FAILURE() << line; });
  }

  std::vector<std::string> Origins() {
    std::vector<std::string> names;
    const v1::FindFirstNanResponse found = *FindFirstNan(*Open(), [] { return false; });
    for (const v1::NanOrigin& origin : found.origins()) {
      names.push_back(absl::StrCat(origin.place().rank(), " ", origin.place().name()));
    }
    return names;
  }

  std::vector<std::string> Findings() {
    std::vector<std::string> names;
    const v1::CheckRanksResponse checked = *CheckRanks(*Open(), [] { return false; });
    EXPECT_EQ(checked.passed(), 0) << "statistics prove nothing right";
    for (const auto& finding : checked.findings()) {
      names.push_back(absl::StrCat(finding.place().rank(), " ", finding.place().name()));
    }
    return names;
  }

  const Json fine_ = Tensor({1, 2});
  const Json nan_ = Tensor({NAN, 2});
  const Json blank_ = Tensor({0, 0});
  std::map<int, Json> data_;

 private:
  TemporaryFolder folder_;
  std::map<std::pair<int, std::string>, int> counts_;
};

TEST_F(MsprobeDump, ANanIsFollowedThroughTheListOfAnAllGather) {
  Add(1, "Torch.log", {fine_}, {nan_});
  for (const int rank : {0, 1}) {
    Collective(rank, "all_gather", {List({blank_, blank_}), rank == 1 ? nan_ : fine_},
               List({fine_, nan_}));
    Add(rank, "Torch.cat", {List({fine_, nan_})}, {Tensor({1, 2, NAN, 2})});
  }
  EXPECT_THAT(Origins(), ElementsAre("1 Torch.log.0.forward"));
}

TEST_F(MsprobeDump, AnOriginIsKeptWhenTheNextCollectiveDoesNotCarryIt) {
  for (const int rank : {0, 1}) Collective(rank, "broadcast", {fine_, Integer(0)}, fine_);
  Add(1, "Torch.div", {fine_}, {nan_});
  for (const int rank : {0, 1}) Collective(rank, "broadcast", {fine_, Integer(0)}, fine_);
  for (const int rank : {0, 1}) Collective(rank, "all_reduce", {rank == 1 ? nan_ : fine_}, nan_);
  EXPECT_THAT(Origins(), ElementsAre("1 Torch.div.0.forward"));
}

TEST_F(MsprobeDump, ASendPairsWithAnIrecvAndABatchWhateverTheOrderOfRanks) {
  const auto batch = [](const Json& tensor) {
    return List({{{"class_type", "torch.distributed.P2POp"},
                  {"tensor", tensor},
                  {"op", "irecv"},
                  {"peer", 2},
                  {"tag", 0}}});
  };
  Add(10, "Torch.log", {fine_}, {nan_});
  Add(10, "Distributed.send", {nan_, Integer(2)}, {nan_, Integer(2)});
  Add(2, "Distributed.irecv", {blank_, Integer(10)}, {nan_, Integer(10)});
  Add(2, "Distributed.send", {nan_, Integer(0)}, {nan_, Integer(0)});
  Add(0, "Distributed.batch_isend_irecv", {batch(blank_)}, {batch(nan_)});
  EXPECT_THAT(Origins(), ElementsAre("10 Torch.log.0.forward"));
}

TEST_F(MsprobeDump, ANanInAParametersGradientAloneIsFound) {
  Add(0, "Torch.abs", {fine_}, {fine_});
  data_[0]["Module.head.Linear.parameters_grad"] = {{"weight", List({nan_})}};
  EXPECT_THAT(Origins(), ElementsAre("0 Module.head.Linear.parameters_grad"));
}

TEST_F(MsprobeDump, MasksAndFreshBuffersAreNoOrigins) {
  const Json mask = Tensor({-INFINITY, 0});
  Add(0, "Torch.empty", {}, {nan_});
  Collective(0, "recv", {nan_, Integer(1)}, mask);
  Collective(1, "send", {mask, Integer(0)}, mask);
  Add(0, "Tensor.__add__", {mask, fine_}, {Tensor({-INFINITY, 2})});
  EXPECT_THAT(Origins(), IsEmpty());
}

TEST_F(MsprobeDump, AReduceIsNoReduceScatter) {
  Collective(0, "reduce", {fine_, Integer(0)}, fine_);
  Collective(1, "reduce_scatter_tensor", {Tensor({0}), fine_}, Tensor({4}));
  EXPECT_THAT(Findings(), ElementsAre("0 Distributed.reduce.0.forward",
                                      "1 Distributed.reduce_scatter_tensor.0.forward"));
}

TEST_F(MsprobeDump, StatisticsShowEachKindOfCollectiveWrongAndNoneWhenRight) {
  const std::vector<Json> given = {Tensor({1, 2}), Tensor({30, 50})};
  for (const double off : {0.0, 0.5}) {
    for (const int rank : {0, 1}) {
      const double e = rank * off;
      const Json root = Integer(1);
      Collective(rank, "all_reduce", {given[rank]}, Tensor({31, 52 - e}));
      Collective(rank, "reduce", {given[rank], root}, rank == 1 ? Tensor({31 + e, 52}) : blank_);
      Collective(rank, "broadcast", {given[rank], Integer(0)}, Tensor({1, 2 - e}));
      Collective(rank, "all_gather_into_tensor", {Tensor({0, 0, 0, 0}), given[rank]},
                 Tensor({1, 2, 30 + e, 50}));
      Collective(rank, "scatter", {blank_, rank == 0 ? List(given) : Json(), Integer(0)},
                 rank == 0 ? given[0] : Tensor({30 + e, 50}));
      Collective(rank, "reduce_scatter_tensor", {Tensor({0}), given[rank]},
                 Tensor({rank == 0 ? 31 : 52 - e}));
      Collective(rank, "all_to_all_single", {blank_, given[rank]},
                 rank == 0 ? Tensor({1, 30}) : Tensor({2 + e, 50}));
      Collective(rank, rank == 0 ? "send" : "recv", {given[rank], Integer(1 - rank)},
                 Tensor({1 + e, 2}));
    }
    if (off == 0) EXPECT_THAT(Findings(), IsEmpty());
  }
  std::vector<std::string> expected;
  for (const std::string api : {"all_reduce", "reduce", "broadcast", "all_gather_into_tensor",
                                "scatter", "reduce_scatter_tensor", "all_to_all_single", "recv"}) {
    const std::string name = " Distributed." + api + ".1.forward";
    // Only the sum over all ranks shows these two wrong.
    if (api == "reduce_scatter_tensor" || api == "all_to_all_single")
      expected.push_back("0" + name);
    expected.push_back("1" + name);
  }
  EXPECT_EQ(Findings(), expected);
}

TEST(GroupRanks, ReadsRangesAndRefusesAListThatWasCut) {
  v1::Collective collective;
  collective.mutable_ranks()->set_text("3,8-16/4,2");
  EXPECT_THAT(GroupRanks(collective), ElementsAre(3, 8, 12, 16, 2));
  for (const std::string& text : {std::string("0-4/0"), std::string("0,,1"),
                                  std::string("0-4000000000/1"), std::string(4095, '0') + "1"}) {
    collective.mutable_ranks()->set_text(text);
    EXPECT_THAT(GroupRanks(collective), IsEmpty());
  }
}

}  // namespace
}  // namespace probe
