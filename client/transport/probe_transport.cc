#include "client/transport/probe_transport.h"

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/transport/checksum.h"
#include "client/transport/client_state.h"
#include "client/transport/flat_call.h"
#include "client/transport/folder_sink.h"
#include "client/transport/launch.h"
#include "client/transport/sender.h"
#include "client/transport/shared_folder_sink.h"
#include "common/base/text.h"
#include "common/base/token.h"
#include "common/config/client_config.h"
#include "common/record/content.h"
#include "common/record/failure_text.h"
#include "common/record/record.h"
#include "google/protobuf/util/json_util.h"

namespace probe {
namespace {

static_assert(PROBE_CHUNK_BYTES == kChunkBytes);

absl::StatusOr<ClientConfig> Configure(const char* path, const char* overrides) {
  ABSL_ASSIGN_OR_RETURN(auto arguments,
                        ConfigObject::Parse(overrides == nullptr ? "{}" : overrides, "arguments"));
  ABSL_ASSIGN_OR_RETURN(
      auto file, path == nullptr ? ConfigObject::Parse(DefaultConfigText(arguments), "defaults")
                                 : ConfigObject::Load(path));
  ABSL_ASSIGN_OR_RETURN(ClientConfig config, ReadClientConfig(file, arguments));
  return CheckPaths(file, std::move(config));
}

absl::StatusOr<v1::Hello> MakeHello(const ClientConfig& config, const char* default_run,
                                    uint32_t rank, const char* environment) {
  const std::string run = config.run.empty() ? default_run : config.run;
  ABSL_RETURN_IF_ERROR(ValidateRunName(run));
  v1::Hello hello;
  hello.set_run(run);
  hello.set_rank(rank);
  hello.set_started_unix_seconds(absl::ToUnixSeconds(absl::Now()));
  ABSL_ASSIGN_OR_RETURN(*hello.mutable_token(), NewToken());
  ABSL_RETURN_IF_ERROR(
      google::protobuf::util::JsonStringToMessage(environment, hello.mutable_environment()));
  v1::Environment& own = *hello.mutable_environment();
  own.set_probe_version(PROBE_VERSION);
  own.set_task(config.task);
  own.set_level(config.level);
  if (!own.has_launch()) *own.mutable_launch() = DescribeLaunch("");
  // The monitor gives its own choice of ranks in `environment`.
  CopyFirstSpans(own.chosen_ranks().empty() ? SpansOf(config.ranks) : Spans(own.chosen_ranks()),
                 *own.mutable_chosen_ranks());
  if (!config.host.empty() && config.spool_bytes > 0) {
    hello.set_spool_folder(ValidUtf8(config.spool_path));
  }
  return hello;
}

void Hear(probe_client& client, const v1::UploadResponse& response) {
  client.orders.Hear(response);
  // Every rank hears of every failure, and one line in the job's log is enough.
  const bool speaks = client.rank == probe_client_lowest_rank(&client);
  for (const v1::Failure& failure : client.verdicts.Hear(response)) {
    if (speaks) Say("FAIL: " + FailureText(failure));
  }
}

std::unique_ptr<Sink> MakeSink(probe_client& client, v1::Hello hello) {
  const ClientConfig& config = client.config;
  const auto report = [&client](const std::string& line) { Report(client, line); };
  const auto on_missing_chunks = [&client] { client.snapshotter.ForgetAll(); };
  if (!config.nfs_path.empty()) {
    return std::make_unique<SharedFolderSink>(
        Spool::Options{config.nfs_path, config.spool_bytes, std::move(hello), on_missing_chunks},
        report, client.queue, client.dictionary);
  }
  if (config.to_dump_folder()) {
    return std::make_unique<FolderSink>(
        FolderSink::Options{config.dump_path, std::move(hello), report,
                            /*claims_at_once=*/config.tool_section.empty()},
        client.queue, client.dictionary);
  }
  const uint32_t ranks = hello.environment().world_size();
  Endpoint endpoint = Endpoint::Of(config, hello.rank());
  endpoint.warn = [report](const std::string& line) { report("warning: " + line); };
  return std::make_unique<Sender>(
      Sender::Options{
          .endpoint = std::move(endpoint),
          .hello = std::move(hello),
          .spool_folder = config.spool_path,
          .spool_bytes = config.spool_bytes,
          .report = report,
          .on_missing_chunks = on_missing_chunks,
          .on_response = [&client](const auto& response) { Hear(client, response); },
          .verdict_interval = [&client, ranks] { return client.verdicts.AskingInterval(ranks); }},
      client.queue, client.dictionary);
}

SendQueue::Entry::Kind EntryKind(int32_t call_kind) {
  return call_kind <= v1::Call::KIND_API ? SendQueue::Entry::Kind::kCall
                                         : SendQueue::Entry::Kind::kRecord;
}

std::string WhyDropped(const probe_client& client, v1::Gap::Reason reason) {
  switch (reason) {
    case v1::Gap::REASON_QUEUE_FULL:
      return absl::StrCat("the queue of ", WithCommas(client.config.queue_bytes), " bytes is full",
                          Patience::OfProcess().interrupted() ? " and Ctrl-C ended the wait" : "");
    case v1::Gap::REASON_GRAPH_RECORDING:
      return "a device graph is being recorded";
    default:
      return "a call could not be described";
  }
}

// The line for the first gap that has this reason. `detail` may be null.
std::string DescribeGap(const probe_client& client, v1::Gap::Reason reason, bool readings,
                        const char* detail) {
  if (reason == v1::Gap::REASON_COMPILED_KERNEL) {
    return "this job runs compiled kernels that probe cannot record here (from an extension, "
           "TorchScript or a device graph, or from torch.compile or Triton where no tensors go to "
           "a server); it counts them, and captures the other calls as usual";
  }
  return absl::StrCat("dropping ", readings ? "the monitor's readings" : "calls", ", because ",
                      WhyDropped(client, reason), " (the results will say how many were lost)",
                      detail == nullptr ? "" : ": ", detail == nullptr ? "" : detail);
}

}  // namespace
}  // namespace probe

probe_client* probe_client_create(const char* config_path, const char* overrides, char* error,
                                  size_t error_size) {
  probe_client* client = nullptr;
  probe::Attempt(error, error_size, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(probe::ClientConfig config, probe::Configure(config_path, overrides));
    const bool is_local = config.task == "free_benchmark";  // Its calls go to its own worker.
    client = new probe_client(std::move(config), is_local);
    for (const std::string& line : client->config.warnings) {
      probe::Report(*client, "warning: " + line);
    }
    return absl::OkStatus();
  });
  return client;
}

int probe_client_selects_rank(const probe_client* client, int64_t rank) {
  return client->config.ranks.Contains(rank);
}

int probe_client_selects_step(const probe_client* client, int64_t step) {
  return client->config.steps.Contains(step);
}

int64_t probe_client_lowest_rank(const probe_client* client) {
  const auto& ranges = client->config.ranks.ranges;
  return ranges.empty() ? 0 : ranges.front().first;
}

const probe_settings* probe_client_settings(const probe_client* client) {
  return &client->settings.get();
}

void probe_describe_launch(const char* unique, char* json, size_t json_size) {
  const std::string text = probe::OrZero([&] {
    std::string out;
    google::protobuf::util::MessageToJsonString(probe::DescribeLaunch(unique), &out).IgnoreError();
    return out;
  });
  std::snprintf(json, json_size, "%s", text.c_str());
}

int probe_client_connect(probe_client* client, const char* default_run, uint32_t rank,
                         const char* environment, char* error, size_t error_size) {
  return probe::Attempt(error, error_size, [&]() -> absl::Status {
    absl::MutexLock lock(client->mu);
    if (client->connected) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(auto hello,
                          probe::MakeHello(client->config, default_run, rank, environment));
    hello.set_protocol_version(probe::kProtocolVersion);
    client->connected = true;
    client->rank = rank;
    client->run = hello.run();
    client->shortfall.SetRank(rank, hello.environment().world_size());
    client->sink = probe::MakeSink(*client, std::move(hello));
    return absl::OkStatus();
  });
}

void probe_client_write_files(probe_client* client, uint64_t step, int even_if_empty) {
  if (!client->config.to_dump_folder()) return;
  probe::OrZero([&] {
    using Kind = probe::SendQueue::Entry::Kind;
    if (even_if_empty != 0) client->queue.Push({.kind = Kind::kOpenStep, .step = step});
    client->queue.Push({.kind = Kind::kWriteFiles});
  });
}

void probe_client_orders(probe_client* client, probe_orders* orders) {
  *orders = probe::OrZero([&] {
    probe_orders taken = client->orders.Take(client->dictionary);
    const int64_t room = client->config.queue_bytes - client->config.recorder_bytes;
    taken.queue_fill =
        static_cast<double>(client->queue.totals().waiting_bytes) / static_cast<double>(room);
    absl::MutexLock lock(client->mu);
    if (client->sink != nullptr) taken.sender_seconds = client->sink->cpu_seconds();
    return taken;
  });
}

void probe_report_coverage(probe_client* client, const probe_coverage* coverage) {
  probe::OrZero([&] {
    const auto copy = std::make_shared<probe_coverage>(*coverage);
    client->queue.Push({.kind = probe::SendQueue::Entry::Kind::kCoverage,
                        .bytes = {copy, reinterpret_cast<char*>(copy.get())}});
  });
}

void probe_note_step(probe_client* client, uint64_t step) { client->shortfall.NoteStep(step); }

void probe_note_match(probe_client* client, probe_filter filter, size_t entry, int backward) {
  client->shortfall.NoteMatch(filter, entry, backward != 0);
}

void probe_note_backward(probe_client* client) { client->shortfall.NoteBackward(); }

void probe_send_recorder(probe_client* client, const char* reason, void (*on_call)(uint64_t step)) {
  probe::OrZero([&] {
    client->recorder.Send(on_call);
    if (reason != nullptr && client->config.recorder_bytes > 0) {
      probe::Report(*client, absl::StrCat("sending the flight recorder: ", reason));
    }
  });
}

void probe_client_destroy(probe_client* client) {
  if (client != nullptr && !client->abandoned) delete client;
}

uint32_t probe_intern(probe_client* client, const char* text, size_t size) {
  return probe::OrZero([&] { return client->dictionary.Intern({text, size}); });
}

const char* probe_text(const probe_client* client, uint32_t id) {
  return client->dictionary.Text(id).c_str();
}

uint32_t probe_add_frame(probe_client* client, const probe_frame* frame) {
  return probe::OrZero([&] { return client->dictionary.AddFrame(*frame); });
}

size_t probe_reference_size(int64_t content_size) { return probe::ReferenceBytes(content_size); }

int probe_snapshot(probe_client* client, const probe_view* view, int held,
                   probe_statistics* statistics, char* reference) {
  return probe::OrZero([&] {
    probe::Statistics taken{statistics->min,
                            statistics->max,
                            statistics->sum,
                            statistics->sum_of_squares,
                            statistics->nan_count,
                            statistics->positive_infinity_count,
                            statistics->negative_infinity_count};
    probe::Snapshotter& snapshotter =
        held != 0 ? client->recorder.snapshotter() : client->snapshotter;
    if (!snapshotter.Take(*view, taken, reference)) return false;
    *statistics = {taken.min,
                   taken.max,
                   taken.sum,
                   taken.sum_of_squares,
                   taken.nan_count,
                   taken.positive_infinity_count,
                   taken.negative_infinity_count};
    return true;
  });
}

uint32_t probe_checksum(const probe_view* view, uint32_t earlier) {
  return probe::ChecksumOf(static_cast<probe::v1::DType>(view->dtype), view->data,
                           {{view->shape, view->dims}, {view->strides, view->dims}}, earlier);
}

int probe_unchanged(const probe_view* view, const char* reference) {
  return probe::OrZero([&] { return probe::Snapshotter::Unchanged(*view, reference); });
}

void probe_submit(probe_client* client, const probe_call* call) {
  const bool held = (call->flags & PROBE_CALL_HELD) != 0;
  const bool queued = probe::OrZero([&] {
    if (client->local != nullptr) return client->local->AddCall(*call), true;
    probe::SendQueue::Entry entry{
        .kind = probe::EntryKind(call->kind), .size = probe::FlatSize(*call), .step = call->step};
    if (entry.size > probe::kMaxMessageBytes / 4) return false;
    entry.bytes = held ? client->queue.TryAllocate(entry.size) : client->queue.Allocate(entry.size);
    if (entry.bytes == nullptr) return false;
    probe::Flatten(*call, entry.bytes.get());
    held ? client->recorder.Hold(std::move(entry)) : client->queue.Push(std::move(entry));
    return true;
  });
  if (!queued && !held) {
    probe_gap_of_kind(client, PROBE_GAP_QUEUE_FULL, call->kind, call->step, nullptr);
  }
}

int probe_release_tensors(probe_client* client, const probe_call* call) {
  return probe::OrZero([&] { return client->recorder.Release(*call); });
}

void probe_report(probe_client* client, const char* line) {
  probe::OrZero([&] { probe::Report(*client, line); });
}

void probe_gap(probe_client* client, int32_t reason, uint64_t step, const char* detail) {
  probe_gap_of_kind(client, reason, probe::v1::Call::KIND_OPERATOR, step, detail);
}

void probe_gap_of_kind(probe_client* client, int32_t reason, int32_t kind, uint64_t step,
                       const char* detail) {
  probe::OrZero([&] {
    const auto known = static_cast<probe::v1::Gap::Reason>(reason);
    client->queue.CountGap(known, step, probe::EntryKind(kind));
    if (client->local != nullptr && kind <= probe::v1::Call::KIND_API) client->local->AddGap(known);
    const bool readings = kind == probe::v1::Call::KIND_MONITORING;
    auto& reported = readings ? client->lost_readings_reported : client->gap_reported;
    if (reported.at(reason).exchange(true)) return;
    probe::Report(*client, probe::DescribeGap(*client, known, readings, detail));
  });
}
