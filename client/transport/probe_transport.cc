#include "client/transport/probe_transport.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <filesystem>

#include <openssl/rand.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/transport/dictionary.h"
#include "client/transport/flat_call.h"
#include "client/transport/send_queue.h"
#include "client/transport/sender.h"
#include "client/transport/snapshotter.h"
#include "common/client_config.h"
#include "common/content.h"
#include "common/record.h"
#include "common/text.h"
#include "common/tls.h"
#include "google/protobuf/util/json_util.h"

struct probe_client {
  explicit probe_client(probe::ClientConfig from)
      : config(std::move(from)),
        queue({.max_bytes = config.queue_bytes, .block_limit = config.block_limit}),
        snapshotter(queue) {}

  const probe::ClientConfig config;
  probe::SendQueue queue;
  probe::Snapshotter snapshotter;
  probe::Dictionary dictionary;
  std::array<std::atomic<bool>, probe::v1::Gap::Reason_ARRAYSIZE> gap_reported{};
  absl::Mutex mu;
  bool connected ABSL_GUARDED_BY(mu) = false;
  bool wait_reported ABSL_GUARDED_BY(mu) = false;
  std::string run ABSL_GUARDED_BY(mu);
  std::atomic<int64_t> rank = -1;
  std::unique_ptr<probe::Sender> sender ABSL_GUARDED_BY(mu);
};

namespace probe {
namespace {

void Report(const probe_client& client, std::string_view line) {
  const std::string rank = client.rank < 0 ? "" : absl::StrCat("rank ", client.rank.load(), ": ");
  std::fputs(absl::StrCat("probe: ", rank, Printable(line), "\n").c_str(), stderr);
}

// Runs `body`, and turns its status or exception into text for the caller.
template <typename Body>
bool Attempt(char* error, size_t error_size, Body body) {
  absl::Status status;
  try {
    status = body();
  } catch (const std::exception& exception) {
    status = absl::InternalError(exception.what());
  }
  if (!status.ok() && error_size > 0) {
    std::snprintf(error, error_size, "%s", Printable(status.message()).c_str());
  }
  return status.ok();
}

// For the calls on the training path, where only a want of memory can throw.
template <typename Body>
auto OrZero(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return decltype(body())();
  }
}

absl::StatusOr<ClientConfig> Configure(const char* path, const char* overrides) {
  ABSL_ASSIGN_OR_RETURN(auto file, path == nullptr ? ConfigObject::Parse("{}", "no config file")
                                                   : ConfigObject::Load(path));
  ABSL_ASSIGN_OR_RETURN(auto arguments,
                        ConfigObject::Parse(overrides == nullptr ? "{}" : overrides, "arguments"));
  ABSL_ASSIGN_OR_RETURN(ClientConfig config, ReadClientConfig(file, arguments));
  if (!config.tls_path.empty()) {
    ABSL_RETURN_IF_ERROR(LoadTlsFiles(config.tls_path, TlsSide::kClient).status());
    config.tls_path = std::filesystem::absolute(config.tls_path);  // The job may change folder.
  }
  return config;
}

absl::StatusOr<v1::Hello> MakeHello(const std::string& run, uint32_t rank,
                                    const char* environment) {
  ABSL_RETURN_IF_ERROR(ValidateRunName(run));
  v1::Hello hello;
  hello.set_protocol_version(kProtocolVersion);
  hello.set_run(run);
  hello.set_rank(rank);
  std::array<unsigned char, 16> token{};
  if (RAND_bytes(token.data(), token.size()) != 1) return absl::InternalError("no random bytes");
  hello.set_token(token.data(), token.size());
  ABSL_RETURN_IF_ERROR(
      google::protobuf::util::JsonStringToMessage(environment, hello.mutable_environment()));
  hello.mutable_environment()->set_probe_version(PROBE_VERSION);
  return hello;
}

std::string DescribeGap(const probe_client& client, v1::Gap::Reason reason) {
  switch (reason) {
    case v1::Gap::REASON_QUEUE_FULL:
      return absl::StrCat("the queue of ", WithCommas(client.config.queue_bytes), " bytes is full");
    case v1::Gap::REASON_GRAPH_RECORDING:
      return "a device graph is being recorded";
    default:
      return "a call could not be described";
  }
}

}  // namespace
}  // namespace probe

probe_client* probe_client_create(const char* config_path, const char* overrides, char* error,
                                  size_t error_size) {
  probe_client* client = nullptr;
  probe::Attempt(error, error_size, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(probe::ClientConfig config, probe::Configure(config_path, overrides));
    client = new probe_client(std::move(config));
    for (const std::string& line : client->config.warnings) {
      probe::Report(*client, "warning: " + line);
    }
    return absl::OkStatus();
  });
  return client;
}

int probe_client_selects(const probe_client* client, int64_t rank, int64_t step) {
  return client->config.ranks.Contains(rank) && client->config.steps.Contains(step);
}

int probe_client_wants_bytes(const probe_client* client) { return client->config.with_tensors; }

int probe_client_connect(probe_client* client, const char* default_run, uint32_t rank,
                         const char* environment, char* error, size_t error_size) {
  return probe::Attempt(error, error_size, [&]() -> absl::Status {
    absl::MutexLock lock(client->mu);
    if (client->connected) return absl::OkStatus();
    const probe::ClientConfig& config = client->config;
    client->run = config.run.empty() ? default_run : config.run;
    ABSL_ASSIGN_OR_RETURN(auto hello, probe::MakeHello(client->run, rank, environment));
    client->connected = true;
    client->rank = rank;
    client->sender = std::make_unique<probe::Sender>(
        probe::Sender::Options{
            .endpoint = {probe::JoinHostPort(config.host, config.port), config.tls_path},
            .hello = std::move(hello),
            .report = [client](const std::string& line) { probe::Report(*client, line); },
            .on_amnesia =
                [client] {
                  client->snapshotter.ForgetAll();
                  probe::Report(*client, "the server no longer has this rank's earlier calls");
                }},
        client->queue, client->dictionary);
    return absl::OkStatus();
  });
}

int probe_client_drain(probe_client* client, double seconds, int goodbye) {
  return probe::OrZero([&]() -> int {
    absl::MutexLock lock(client->mu);
    if (client->sender == nullptr) return client->connected ? PROBE_GAVE_UP : PROBE_DRAINED;
    if (goodbye != 0) client->queue.Goodbye();
    if (client->queue.WaitUntilEmpty(absl::Seconds(seconds))) return PROBE_DRAINED;
    const absl::Duration left = client->config.exit_limit - client->queue.Silence();
    if (left <= absl::ZeroDuration()) return PROBE_GAVE_UP;
    if (!client->sender->problem().empty() && !std::exchange(client->wait_reported, true)) {
      probe::Report(*client, absl::StrCat("waiting up to ", absl::ToInt64Seconds(left) + 1,
                                          " s for the server (exit_wait_seconds)"));
    }
    return PROBE_DRAINING;
  });
}

void probe_client_close(probe_client* client) {
  probe::OrZero([&] {
    absl::MutexLock lock(client->mu);
    client->queue.Goodbye();
    if (client->sender == nullptr) return;
    const std::string problem = client->sender->problem();
    client->sender.reset();
    const probe::SendQueue::Totals totals = client->queue.totals();
    std::string line =
        absl::StrCat(probe::Counted(totals.pushed_calls - totals.unacknowledged_calls, "call"),
                     " stored as run \"", client->run, "\"");
    if (const uint64_t lost = totals.lost_calls + totals.unacknowledged_calls; lost > 0) {
      absl::StrAppend(&line, "; ", probe::WithCommas(lost), " LOST", problem.empty() ? "" : ": ",
                      problem);
    }
    probe::Report(*client, line);
  });
}

void probe_client_destroy(probe_client* client) { delete client; }

uint32_t probe_intern(probe_client* client, const char* text, size_t size) {
  return probe::OrZero([&] { return client->dictionary.Intern({text, size}); });
}

uint32_t probe_add_frame(probe_client* client, const probe_frame* frame) {
  return probe::OrZero([&] { return client->dictionary.AddFrame(*frame); });
}

size_t probe_reference_size(int64_t content_size) { return probe::ReferenceBytes(content_size); }

int probe_snapshot(probe_client* client, const probe_view* view, probe_statistics* statistics,
                   char* reference) {
  return probe::OrZero([&] {
    probe::Statistics taken;
    if (!client->snapshotter.Take(*view, taken, reference)) return false;
    const bool any_finite = taken.min <= taken.max;
    *statistics = {any_finite ? taken.min : 0,
                   any_finite ? taken.max : 0,
                   taken.sum,
                   taken.sum_of_squares,
                   taken.nan_count,
                   taken.positive_infinity_count,
                   taken.negative_infinity_count};
    return true;
  });
}

int probe_unchanged(const probe_view* view, const char* reference) {
  return probe::OrZero([&] { return probe::Snapshotter::Unchanged(*view, reference); });
}

void probe_submit(probe_client* client, const probe_call* call) {
  const bool queued = probe::OrZero([&] {
    const int64_t size = probe::FlatSize(*call);
    probe::BlockPool::Slice bytes =
        size > probe::kMaxMessageBytes / 4 ? nullptr : client->queue.Allocate(size);
    if (bytes == nullptr) return false;
    probe::Flatten(*call, bytes.get());
    client->queue.Push(
        {.kind = probe::SendQueue::Entry::Kind::kCall, .bytes = std::move(bytes), .size = size});
    return true;
  });
  if (!queued) probe_gap(client, PROBE_GAP_QUEUE_FULL, call->step, nullptr);
}

void probe_gap(probe_client* client, int32_t reason, uint64_t step, const char* detail) {
  probe::OrZero([&] {
    const auto known = static_cast<probe::v1::Gap::Reason>(reason);
    client->queue.CountGap(known, step);
    if (client->gap_reported.at(reason).exchange(true)) return;
    probe::Report(*client,
                  absl::StrCat("dropping calls, and counting them, because ",
                               probe::DescribeGap(*client, known), detail == nullptr ? "" : ": ",
                               detail == nullptr ? "" : detail));
  });
}
