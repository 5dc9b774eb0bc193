#include "client/transport/probe_tools.h"

#include <algorithm>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "client/transport/sink.h"
#include "common/base/counts.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/config/config_text.h"
#include "common/config/monitor_config.h"
#include "common/record/statistics.h"
#include "google/protobuf/util/json_util.h"
#include "msprobe/dump/job_files.h"
#include "msprobe/dump/sign_files.h"

namespace probe {
namespace {

// `body` may put a result in its argument.
template <typename Body>
int Answer(const char** text, Body body) {
  thread_local std::string answer;
  answer.clear();
  const absl::Status status = Catching([&] { return body(answer); });
  if (!status.ok()) answer = Printable(status.message());
  *text = answer.c_str();
  return status.ok();
}

}  // namespace
}  // namespace probe

void probe_measure(const probe_view* view, probe_statistics* statistics) {
  probe::Statistics taken;
  taken.Add(static_cast<probe::v1::DType>(view->dtype), view->data,
            {{view->shape, view->dims}, {view->strides, view->dims}});
  *statistics = {taken.min,
                 taken.max,
                 taken.sum,
                 taken.sum_of_squares,
                 taken.nan_count,
                 taken.positive_infinity_count,
                 taken.negative_infinity_count};
}

int64_t probe_count_smaller(const float* x, int64_t count, float limit) {
  return probe::CountSmaller(x, count, limit);
}

int64_t probe_sign_agreement(const float* a, const float* b, int64_t count) {
  return probe::SignAgreement(a, b, count);
}

void probe_count_adam(const float* m, const float* v, int64_t count, float m_scale, float v_scale,
                      float epsilon, uint64_t* bins) {
  const probe::AdamHistograms counted = probe::CountAdam(m, v, count, m_scale, v_scale, epsilon);
  std::ranges::copy(counted.ratio, std::ranges::copy(counted.update, bins).out);
}

uint32_t probe_crc32c(const char* bytes, size_t size) {
  return static_cast<uint32_t>(absl::ComputeCrc32c({bytes, size}));
}

int probe_make_folder(const char* path, const char** text) {
  return probe::Answer(text, [&](std::string&) { return probe::MakeFolder(path); });
}

int probe_write_file(const char* path, const char* bytes, size_t size, int append,
                     const char** text) {
  return probe::Answer(text, [&](std::string&) -> absl::Status {
    ABSL_RETURN_IF_ERROR(probe::MakeFolder(std::filesystem::path(path).parent_path()));
    return append != 0 ? probe::AppendToFile(path, {bytes, size})
                       : probe::WriteFile(path, {bytes, size});
  });
}

int probe_set_aside_earlier_jobs(const char* root, const char* folder_name, int by_step,
                                 const char* environment, const char** text) {
  using probe::FolderLayout;
  return probe::Answer(text, [&](std::string& moved_to) -> absl::Status {
    probe::v1::Environment own;
    ABSL_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(environment, &own));
    ABSL_ASSIGN_OR_RETURN(
        const std::filesystem::path place,
        probe::SetAsideEarlierJobs(root, folder_name, own,
                                   by_step != 0 ? FolderLayout::kByStep : FolderLayout::kByRank));
    moved_to = probe::Printable(place.string());
    return absl::OkStatus();
  });
}

int probe_mark_job_folder(const char* folder, const char* environment, const char** text) {
  return probe::Answer(text, [&](std::string&) -> absl::Status {
    probe::v1::Attempt attempt;
    attempt.set_finished(true);
    ABSL_RETURN_IF_ERROR(
        google::protobuf::util::JsonStringToMessage(environment, attempt.mutable_environment()));
    return probe::WriteJobFile(folder, attempt);
  });
}

int probe_write_signs(const char* folder, const char* parameter, size_t parameter_size,
                      const probe_view* signs, const char** text) {
  return probe::Answer(text, [&](std::string&) {
    const probe::Layout layout{{signs->shape, signs->dims}, {signs->strides, signs->dims}};
    return probe::WriteSigns(
        folder, {parameter, parameter_size}, static_cast<probe::v1::DType>(signs->dtype),
        layout.shape,
        {static_cast<const char*>(signs->data), static_cast<size_t>(layout.ElementCount())});
  });
}

int probe_read_config_text(const char* path, const char** text) {
  return probe::Answer(text, [&](std::string& result) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(result, probe::ReadConfigText(path));
    return absl::OkStatus();
  });
}

int probe_read_monitor_config(const char* bytes, size_t size, const char* origin,
                              const char** text) {
  return probe::Answer(text, [&](std::string& result) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(result, probe::ReadMonitorConfig({bytes, size}, origin));
    return absl::OkStatus();
  });
}
