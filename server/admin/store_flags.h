// probe-server's flags for the store's limits.
#pragma once

#include <string>

#include <CLI/CLI.hpp>

#include "common/base/quantities.h"
#include "server/admin/store_limits.h"

namespace probe {

// Binds the flags to `limits`.
inline void DeclareStoreFlags(CLI::App& app, StoreLimits& limits) {
  const auto add = [&](const std::string& flag, const char* type, auto parse, auto& value,
                       const std::string& help) {
    const auto take = [flag, parse, &value](const std::string& text) {
      const auto parsed = parse(text);
      if (!parsed.ok()) throw CLI::ValidationError(flag, std::string(parsed.status().message()));
      value = *parsed;
    };
    app.add_option_function<std::string>(flag, take, help)->type_name(type);
  };
  add("--quota", "SIZE", ParseBytes, limits.disk.quota_bytes,
      "Refuse uploads while the store is this large, such as 500GiB");
  add("--min-free", "SIZE", ParseBytes, limits.disk.min_free_bytes,
      "Refuse uploads while the disk has less free; by default a tenth of it, up to 512MiB");
  add("--keep-size", "SIZE", ParseBytes, limits.keep_bytes,
      "Beyond this, remove passing calls' tensors and then whole runs, the oldest first");
  add("--keep-tensors", "AGE", ParseAge, limits.keep_tensors,
      "Remove passing calls' tensors at this age, such as 7d or 12h");
  add("--keep-runs", "AGE", ParseAge, limits.keep_runs,
      "Delete a run this long after its last upload");
}

}  // namespace probe
