// A config as the C interface gives it.
#pragma once

#include <vector>

#include "client/transport/dictionary.h"
#include "client/transport/probe_transport.h"
#include "common/config/client_config.h"

namespace probe {

class FlatSettings {
 public:
  // It points into `config`, which must outlive it.
  FlatSettings(const ClientConfig& config, Dictionary& dictionary);
  FlatSettings(const FlatSettings&) = delete;
  FlatSettings& operator=(const FlatSettings&) = delete;

  const probe_settings& get() const { return settings_; }

 private:
  const std::vector<const char*> list_;
  const std::vector<const char*> tensor_list_;
  probe_settings settings_;
};

}  // namespace probe
