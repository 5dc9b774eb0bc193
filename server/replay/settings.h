// Which calls the server judges, and by what rule.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/config_file.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

struct ReplaySettings {
  // Bare API names as in msprobe ("linear"), or operators as in v1::Filter.ops. Black wins.
  std::vector<std::string> white_list;
  std::vector<std::string> black_list;
  Selection rank_list;
  v1::Policy policy;
  // Empty: failing calls' tensors stay in the store only.
  std::string error_data_path;

  // Why the lists leave a resolved call out, if they do.
  std::optional<std::string> Excludes(uint32_t rank, const v1::Call& call) const;
};

// Whether an entry of white_list or black_list names a call of this API and operator.
bool ListEntryNames(const std::string& entry, std::string_view bare_api, const std::string& op);

}  // namespace probe
