#include "client/check/dispatch_files.h"

#include <sys/stat.h>

#include <cmath>

#include <ATen/core/dispatch/Dispatcher.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "common/record/verdict_text.h"
#include "msprobe/dump/numpy_file_writer.h"

namespace probe::check {
namespace {

// Dumps are not to take the room that the job needs for its checkpoints.
constexpr uintmax_t kLeastFreeBytes = uintmax_t{1} << 30;

// msprobe's 14 decimals, but where they would lose a small number.
std::string NumberCell(double number) {
  return number != 0 && std::abs(number) < 1e-9 ? absl::StrFormat("%.6e", number)
                                                : absl::StrFormat("%.14f", number);
}

std::string StatusCell(v1::Outcome outcome) {
  return outcome == v1::OUTCOME_FAIL ? "False" : outcome == v1::OUTCOME_SKIP ? "SKIP" : "True";
}

std::string DTypeCell(const at::Tensor& tensor) {
  return tensor.defined() ? absl::StrCat("torch.", Info(DTypeOf(tensor)).name) : "";
}

// The balance, and the two greatest differences with their places. These describe, and do not
// judge.
CsvFile::Row DifferenceCells(const Examined& output) {
  if (!output.expected.defined()) return CsvFile::Row(5);
  const at::Tensor actual = Numbers(output.actual), expected = Numbers(output.expected);
  const double* got = actual.const_data_ptr<double>();
  const double* wanted = expected.const_data_ptr<double>();
  double balance = 0, absolute = -1, relative = -1;
  int64_t absolute_at = 0, relative_at = 0, count = 0;
  for (int64_t i = 0, end = actual.numel(); i < end; ++i) {
    const double error = got[i] - wanted[i], size = std::abs(wanted[i]);
    if (!std::isfinite(error)) continue;
    ++count;
    balance += error / std::max(size, 1.0);
    if (std::abs(error) > absolute) absolute = std::abs(error), absolute_at = i;
    if (size > 0 && std::abs(error) / size > relative) {
      relative = std::abs(error) / size, relative_at = i;
    }
  }
  const auto known = [](double greatest, const std::string& cell) {
    return greatest < 0 ? "" : cell;
  };
  const int parts = output.actual.is_complex() ? 2 : 1;
  return {known(absolute, NumberCell(balance / static_cast<double>(std::max<int64_t>(count, 1)))),
          known(absolute, NumberCell(absolute)), known(absolute, absl::StrCat(absolute_at / parts)),
          known(relative, NumberCell(relative)),
          known(relative, absl::StrCat(relative_at / parts))};
}

// ".2" for a positional argument, and "_out" for one that only its keyword can give.
std::string ArgumentSuffix(const v1::Call& call, int index) {
  const std::string& name = call.arguments(index).name().text();
  bool by_keyword = !name.empty();
  if (call.kind() != v1::Call::KIND_API) {
    const OperatorName op(call.op().name().text());
    const auto handle = c10::Dispatcher::singleton().findSchema(
        {absl::StrCat(op.space, "::", op.base), std::string(op.overload)});
    by_keyword = handle && handle->schema().arguments().at(index).kwarg_only();
  }
  return by_keyword ? "_" + name : absl::StrCat(".", index);
}

// The number of an output in the whole call. The parts of one have lists of one length.
std::string OutputNumber(const Slot& slot, size_t position, int first_item) {
  if (first_item == 0) return absl::StrCat(position);
  return slot.operand < 0 ? absl::StrCat(first_item + slot.result)
                          : absl::StrCat(position, ".from_item_", first_item);
}

}  // namespace

absl::StatusOr<std::unique_ptr<DispatchFiles>> DispatchFiles::Create(
    const std::filesystem::path& root, const std::string& tag, uint32_t rank) {
  for (absl::Time when = absl::Now();; when += absl::Seconds(1)) {
    const std::string time = absl::FormatTime("%Y%m%d%H%M%S", when, absl::LocalTimeZone());
    const std::filesystem::path folder =
        root / absl::StrCat("msprobe", tag.empty() ? "" : "_", tag, "_rank", rank, "_", time);
    if (mkdir(folder.c_str(), 0750) == 0) {
      std::unique_ptr<DispatchFiles> files(new DispatchFiles(folder, time));
      ABSL_RETURN_IF_ERROR(files->Flush());
      return files;
    }
    if (errno != EEXIST) return absl::ErrnoToStatus(errno, "cannot make " + folder.string());
  }
}

DispatchFiles::DispatchFiles(const std::filesystem::path& folder, const std::string& time)
    : folder_(folder),
      results_(folder / ("accuracy_checking_result_" + time + ".csv"),
               {"API name", "Forward Test Success", "Backward Test Success", "Message"}),
      details_(folder / ("accuracy_checking_details_" + time + ".csv"),
               {"Npu Name", "Bench Dtype", "NPU Dtype", "Shape", "error_balance", "max_abs_diff",
                "max_abs_idx", "max_rel_diff", "max_rel_idx", "eb_thd", "error_thd", "Status",
                "Message"}) {}

void DispatchFiles::AddDetails(const std::string& row, const Examination& examination,
                               int first_item) {
  for (const Examined& output : examination.outputs()) {
    const v1::OutputCheck& check = output.check;
    const Slot& slot = examination.slots()[output.slot];
    CsvFile::Row cells = {CsvText(absl::StrCat(row, "_output.forward.output.",
                                               OutputNumber(slot, output.slot, first_item))),
                          DTypeCell(slot.In(examination.reference().outputs())),
                          DTypeCell(output.actual),
                          CsvText(absl::StrCat("[", absl::StrJoin(check.shape(), ", "), "]"))};
    std::ranges::move(DifferenceCells(output), std::back_inserter(cells));
    const bool off = check.device().has_worst();
    cells.insert(
        cells.end(),
        {"", off ? NumberCell(check.device().worst().allowed()) : "", StatusCell(check.outcome()),
         CsvText(absl::StrCat(
             check.name(), ": ",
             check.problem().empty() ? "tolerance: " + check.tolerance() : check.problem()))});
    absl::MutexLock lock(mu_);
    details_.Add(cells);
  }
}

void DispatchFiles::Save(const at::Tensor& tensor, std::string_view side, const std::string& name) {
  if (!tensor.defined()) return;
  const at::Tensor plain = Plain(tensor);
  const absl::Status saved = [&]() -> absl::Status {
    std::error_code ignored;
    if (std::filesystem::space(folder_, ignored).available < kLeastFreeBytes + plain.nbytes()) {
      return absl::ResourceExhaustedError("tensors were not saved, as under 1 GiB would be free");
    }
    ABSL_RETURN_IF_ERROR(MakeFolder(folder_ / side));
    return WriteFile(folder_ / side / (SafeFileName(name) + ".npy"),
                     NumpyFile(DTypeOf(plain), {plain.sizes().data(), plain.sizes().size()},
                               {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()}));
  }();
  absl::MutexLock lock(mu_);
  status_.Update(saved);
}

void DispatchFiles::SaveTensors(const std::string& row, const Recording& recording,
                                const Examination* examination, int first_item) {
  const v1::Call& call = recording.call();
  for (int i = 0; i < call.arguments_size(); ++i) {
    const v1::Value& value = call.arguments(i).value();
    const std::string name = absl::StrCat(row, "_input", ArgumentSuffix(call, i));
    if (value.has_tensor()) Save(recording.at(value.tensor()), "npu", name);
    for (int item = 0; item < value.list().items_size(); ++item) {
      ForEachTensor(value.list().items(item), [&](uint32_t position) {
        Save(recording.at(position), "npu", absl::StrCat(name, ".", first_item + item));
      });
    }
  }
  const std::vector<Slot> slots =
      examination != nullptr ? examination->slots() : SlotsOf(call, first_item);
  for (size_t i = 0; i < slots.size(); ++i) {
    const bool alone = slots.size() == 1 && first_item == 0;
    const std::string name =
        row + "_output" + (alone ? "" : "." + OutputNumber(slots[i], i, first_item));
    Save(slots[i].In(recording), "npu", name);
    if (examination != nullptr) Save(slots[i].In(examination->reference().outputs()), "cpu", name);
  }
}

void DispatchFiles::AddResult(const std::string& row, const v1::Call& call,
                              const v1::Verdict& verdict) {
  std::string message =
      absl::StrCat(CallName(call), ": ", verdict.outcome() == v1::OUTCOME_WARN ? "warning: " : "",
                   verdict.reason());
  if (IsFinding(verdict.outcome()) && verdict.cause() != v1::CAUSE_UNSPECIFIED) {
    absl::StrAppend(&message, "; cause: ", CauseText(verdict));
  }
  absl::MutexLock lock(mu_);
  results_.Add({CsvText(row + "_output"), StatusCell(verdict.outcome()), "Nan", CsvText(message)});
  // The job may not live long after a wrong result.
  if (verdict.outcome() == v1::OUTCOME_FAIL) {
    results_.Flush().IgnoreError();
    details_.Flush().IgnoreError();
  }
}

absl::Status DispatchFiles::Flush() {
  absl::MutexLock lock(mu_);
  status_.Update(results_.Flush());
  status_.Update(details_.Flush());
  return status_;
}

}  // namespace probe::check
