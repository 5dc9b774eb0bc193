// Running totals of a run's results, so that a summary need not read every call.
#pragma once

#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "server/store/database.h"
#include "stored.pb.h"

namespace probe {

stored::Tally TallyOf(const v1::Result& result);

void Merge(const stored::Tally& from, stored::Tally& into);

// Gathers the changes of one write. The caller keeps other writers out until it is written.
class TallyChanges {
 public:
  void Add(uint32_t run, const v1::Result& result);
  // Leaves `first` and `max_score` as they were until the tally is empty.
  void Remove(uint32_t run, const v1::Result& result);
  absl::Status AddTo(Database::Batch& batch, const Database& database) const;

 private:
  struct Change {
    stored::Tally added;
    stored::Tally removed;
  };
  absl::node_hash_map<std::string, Change> changes_;
};

}  // namespace probe
