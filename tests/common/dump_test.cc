#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/files.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "msprobe/dump/dump_writer.h"
#include "msprobe/dump/json_text.h"
#include "msprobe/dump/tensor_file_reader.h"
#include "tests/support.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using testing::Not;

// Two float32 ones, held in place.
constexpr std::string_view kPair = R"(
  tensors { dtype: DTYPE_FLOAT32 shape: 2 strides: 1
            statistics { min: 1 max: 1 sum: 2 sum_of_squares: 2 }
            content { size_bytes: 8 data: "\0\0\x80?\0\0\x80?" } })";

std::string Function(const std::string& name, int sequence, std::string_view rest = "") {
  return absl::StrCat("kind: KIND_FUNCTION sequence: ", sequence, " op { name { text: '", name,
                      "' } } api { name { text: '", name, "' } } ", rest);
}

class DumpWriterTest : public testing::Test {
 protected:
  void Begin(const std::string& task, const std::string& level) {
    DumpWriter::Options options{.root = folder_.path(), .rank = 3};
    options.environment.set_task(task);
    options.environment.set_level(level);
    options.read_stack = [](uint32_t frame) {
      return std::vector{FromText<v1::Frame>(absl::StrCat(
          "file { text: 'a.py' } function { text: 'f' } source { text: 'g()' } line: ", frame))};
    };
    writer_.emplace(options);
  }

  absl::Status Add(const std::string& call) {
    return writer_->Add(FromText<v1::Call>(call), [](std::string_view, auto) {
      return absl::NotFoundError("no such chunk");
    });
  }

  fs::path Path(const std::string& name, int step = 0) const {
    return fs::path(folder_.path()) / absl::StrCat("step", step) / "rank3" / name;
  }

  // The file, without its white space and quotes.
  std::string Read(const std::string& name, int step = 0) {
    EXPECT_THAT(writer_->Flush(), IsOk());
    return absl::StrReplaceAll(ReadFile(Path(name, step)).value_or("missing"),
                               {{" ", ""}, {"\n", ""}, {"\"", ""}});
  }

  TemporaryFolder folder_;
  std::optional<DumpWriter> writer_;
};

TEST(JsonTextTest, WritesAsPythonDoes) {
  JsonText out;
  out.Open('{');
  out.Key("é\"").Open('[');
  for (const double x : {1.0, -0.0, 1e-5, 0.0001, 1e15, 1e16, 0.1, -HUGE_VAL, std::nan("")}) {
    out.Real(x);
  }
  out.Close(']');
  out.Key("b").Open('{');
  out.Close('}');
  out.Close('}');
  EXPECT_EQ(out.Take(),
            "{\n \"\\u00e9\\\"\": [\n  1.0,\n  -0.0,\n  1e-05,\n  0.0001,\n  1000000000000000.0,\n"
            "  1e+16,\n  0.1,\n  -Infinity,\n  NaN\n ],\n \"b\": {}\n}");
}

// Each either is refused, or has all the memory that its layout needs.
TEST(TensorFileTest, DamagedFilesAreNeverReadOutOfBounds) {
  using namespace std::string_literals;
  const std::string legacy =
      "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}."
      "ctorch._utils\n_rebuild_tensor_v2\nq\0((U\7storagectorch\nShortStorage\nU\1kq\1U\3cpuK\3Nt"
      "QK\1K\2\x85K\1\x85\x89"
      "ccollections\nOrderedDict\n)RtR.]U\1ka.\3\0\0\0\0\0\0\0aabbcc"s;
  const std::string numpy =
      "\x93NUMPY\1\0\x37\0{'descr': '<i2', 'fortran_order': False, 'shape': (2,)}bbcc"s;
  std::mt19937 random = SeededRandom();
  for (const auto& [whole, read] :
       {std::pair(legacy, &ReadTorchFile), std::pair(numpy, &ReadNumpyFile)}) {
    ASSERT_THAT(read(whole), IsOk());
    EXPECT_EQ(read(whole)->memory, "bbcc");
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT(read(whole.substr(0, size)), StatusIs(absl::StatusCode::kInvalidArgument));
    }
    for (int trial = 0; trial < 20000; ++trial) {
      std::string damaged = whole;
      for (int i = 0; i <= trial % 3; ++i) damaged[random() % whole.size()] = random();
      const absl::StatusOr<TensorFile> file = read(damaged);
      if (!file.ok()) continue;
      ASSERT_EQ(std::ssize(file->memory),
                Layout::Of(file->tensor).Extent() * Info(file->tensor.dtype()).size);
    }
  }
}

TEST_F(DumpWriterTest, ListsRecordsBySequenceWithTheirStacksAndParents) {
  Begin("statistics", "mix");
  ASSERT_THAT(Add(Function("Tensor.add_", 3, "phase: PHASE_OPTIMIZER frame: 7")), IsOk());
  ASSERT_THAT(Add(Function("Torch.abs", 1, R"(frame: 7 module { name { text: "a.Net" } }
                  arguments { value { integer: 2 } } results {}
                  arguments { name { text: "k" } value { dtype: DTYPE_FLOAT16 } })")),
              IsOk());
  ASSERT_THAT(Add(Function("Torch.cos", 2, "left_out: true frame: 7")), IsOk());
  EXPECT_EQ(Read("dump.json"),
            "{task:statistics,level:mix,framework:pytorch,dump_data_dir:null,data:{"
            "Torch.abs.0.forward:{input_args:[{type:int,value:2}],"
            "input_kwargs:{k:{type:torch.dtype,value:torch.float16}},is_recompute:false,"
            "output:[null]},"
            "Tensor.add_.0.forward:{input_args:[],input_kwargs:{},is_recompute:false,output:[]}}}");
  EXPECT_EQ(Read("stack.json"),
            "{0:[[Torch.abs.0.forward,Tensor.add_.0.forward],[Filea.py,line7,inf,\\ng()]]}");
  EXPECT_EQ(Read("construct.json"),
            "{Torch.abs.0.forward:Module.a.Net.forward.0,Torch.cos.0.forward:null,"
            "optimizer:null,Tensor.add_.0.forward:optimizer}");
}

TEST_F(DumpWriterTest, NonFiniteValuesReachTheStatisticsAndAreCounted) {
  Begin("statistics", "L1");
  const auto leaf = [&](std::string_view tensor) {
    EXPECT_THAT(
        Add(Function("Torch.a", 1, absl::StrCat("results { tensor: 0 } tensors {", tensor, "}"))),
        IsOk());
    return Read("dump.json");
  };
  EXPECT_THAT(leaf("dtype: DTYPE_FLOAT32 shape: 3 statistics { min: 1 max: 2 nan_count: 1 }"),
              HasSubstr("Max:NaN,Min:NaN,Mean:NaN,Norm:NaN,Max_except_inf_nan:2.0,"
                        "Min_except_inf_nan:1.0,nan_count:1,inf_count:0,"));
  EXPECT_THAT(leaf("dtype: DTYPE_FLOAT32 shape: 2 negative: true "
                   "statistics { min: 1 max: 1 positive_infinity_count: 1 }"),
              HasSubstr("Max:-1.0,Min:-Infinity,Mean:-Infinity,Norm:Infinity"));
  EXPECT_THAT(leaf("dtype: DTYPE_INT64 statistics { min: -4 max: -4 sum: -4 } checksum: 10"),
              HasSubstr("Max:-4,Min:-4,Mean:-4,Norm:-4,requires_grad:false,md5:0000000a"));
  EXPECT_THAT(leaf("dtype: DTYPE_BOOL shape: 2 statistics { max: 1 sum: 1 }"),
              HasSubstr("Max:true,Min:false,Mean:null,Norm:null"));
  EXPECT_THAT(leaf("dtype: DTYPE_FLOAT32 shape: 0 statistics {}"), HasSubstr("Max:null"));
}

TEST_F(DumpWriterTest, ParameterGradientsKeepTheirFirstPlaceAndTheirLatestValues) {
  Begin("statistics", "mix");
  const auto gradients = [](int sequence, std::string_view w, std::string_view b) {
    return absl::StrCat("kind: KIND_PARAMETER_GRADIENTS op { name { text: 'm' } } sequence: ",
                        sequence, " parameters { name { text: 'w' } value {", w,
                        "} } parameters { name { text: 'b' } value {", b, "} }");
  };
  for (const std::string& call : {gradients(1, "", ""), Function("Torch.a", 2),
                                  gradients(4, "integer: 4", ""), gradients(3, "integer: 3", "")}) {
    ASSERT_THAT(Add(call), IsOk());
  }
  EXPECT_THAT(Read("dump.json"),
              HasSubstr("data:{Module.m.parameters_grad:{w:[{type:int,value:4}],b:[null]},Torch"));
}

TEST_F(DumpWriterTest, EveryTensorGetsAFileOfItsOwnInsideTheFolder) {
  Begin("tensor", "debug");
  const std::vector<std::string> names = {
      "a", "../../a", "..|../a", "权重", "梯度", std::string(300, 'x'), std::string(301, 'x')};
  for (const std::string& name : names) {
    ASSERT_THAT(Add(absl::StrCat("kind: KIND_SAVED sequence: 1 op { name { text: '", name, "' } }",
                                 kPair, R"(results { dict {
                      items { name { text: "k.0" } value { tensor: 0 } }
                      items { name { text: "k" } value { list { items { tensor: 0 } } } } } })")),
                IsOk());
  }
  EXPECT_THAT(Read("debug.json"), HasSubstr("data_name:a.0.debug.k.0.pt"));
  EXPECT_FALSE(fs::exists(Path("dump.json")));
  size_t files = 0;
  for (const auto& file : fs::directory_iterator(Path("dump_tensor_data"))) {
    ++files;
    EXPECT_THAT(file.path().filename().string(), Not(HasSubstr("..")));
    EXPECT_EQ(file.status().permissions(), fs::perms{0640});
  }
  EXPECT_EQ(files, 2 * names.size());
}

TEST_F(DumpWriterTest, AFailureLosesOneCallAndIsLogged) {
  Begin("tensor", "L1");
  EXPECT_THAT(Add(Function("Torch.lost", 1, R"(results { tensor: 0 } tensors {
                  dtype: DTYPE_UINT8 shape: 200 strides: 1
                  content { size_bytes: 200 digests: "0123456789abcdef" } })")),
              StatusIs(absl::StatusCode::kNotFound, HasSubstr("Torch.lost.0.forward")));
  ASSERT_THAT(Add(Function("Torch.kept", 2, absl::StrCat(kPair, "results { tensor: 0 }"))), IsOk());
  ASSERT_THAT(writer_->Add(FromText<v1::Gap>("reason: REASON_COMPILED_KERNEL calls: 2")), IsOk());
  EXPECT_THAT(Read("dump.json"),
              testing::AllOf(HasSubstr("Torch.kept.0.forward.output.0.pt"),
                             HasSubstr("gaps:{compiled_kernel:2}"), Not(HasSubstr("Torch.lost"))));
  EXPECT_EQ(Read("dump_error_info.log"), "Torch.lost.0.forward:nosuchchunk");
}

TEST_F(DumpWriterTest, ALateCallNeverOverwritesAFinishedStep) {
  Begin("statistics", "L1");
  for (int step = 0; step < 3; ++step) {
    ASSERT_THAT(Add(Function("Torch.a", step + 1, absl::StrCat("step: ", step))), IsOk());
  }
  EXPECT_THAT(Add(Function("Torch.b", 4, "step: 1")), IsOk());
  EXPECT_THAT(Add(Function("Torch.c", 5)), StatusIs(absl::StatusCode::kFailedPrecondition));
  EXPECT_THAT(Read("dump.json", 0), HasSubstr("Torch.a.0.forward"));
  EXPECT_THAT(Read("dump.json", 1), HasSubstr("Torch.b.0.forward"));
}

}  // namespace
}  // namespace probe
