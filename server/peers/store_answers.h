// The answers that a server of a group gives from its own store.
#pragma once

#include "server/admin/admin_service.h"
#include "server/peers/answers.h"
#include "server/query/query_service.h"

namespace probe {

// What a server has whether or not it is alone. It must outlive whatever is given this.
struct OwnParts {
  const StoreReader& reader;
  StoreWriter& writer;
  const Presence& presence;
  QueryService& query;
  AdminService& admin;
  std::function<std::string()> worker_problem;
};

// Adds every answer but that to a CompareRanksQuestion.
void AddStoreAnswers(const OwnParts& own, Answers& answers);

}  // namespace probe
