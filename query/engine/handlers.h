// The engine's handlers, by subject. Each function is defined in the file named for its subject.
#pragma once

#include "query/engine/fan_out.h"
#include "query/handlers.h"

namespace probe::engine {

using Table = Handlers<const FanOut>;

void AddAnalyses(Table& table);
void AddChanges(Table& table);
void AddJobs(Table& table);
void AddListing(Table& table);
void AddMap(Table& table);
void AddMonitor(Table& table);
void AddPlacement(Table& table);
void AddRecords(Table& table);
void AddSummary(Table& table);

}  // namespace probe::engine
