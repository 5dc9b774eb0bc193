// The keys of TrainerMon's file that say where its readings go. docs/alerts.md lists them.
#pragma once

#include <array>

#include "absl/status/statusor.h"
#include "common/config/client_config.h"

namespace probe {

// They are a client's keys, all at the top level. The file's other keys are the monitor's to check.
// The result captures only the steps that an order or an alert asks for, unless it has a budget or
// a flight recorder. It is defined in client_config.cc, whose readers it shares.
absl::StatusOr<ClientConfig> ReadMonitorDestination(ConfigObject file);

// Those that it reads.
inline constexpr std::array kMonitorDestinationKeys = {"host",
                                                       "replicas",
                                                       "port",
                                                       "tls_path",
                                                       "tls_server_name",
                                                       "tls_passphrase_file",
                                                       "nfs_path",
                                                       "run",
                                                       "queue_bytes",
                                                       "spool_path",
                                                       "spool_bytes",
                                                       "block_seconds",
                                                       "exit_wait_seconds",
                                                       "budget",
                                                       "flight_recorder"};

}  // namespace probe
