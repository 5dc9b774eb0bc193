// The parts of one open store, for code that needs several of them. None is owned.
#pragma once

#include "server/store/database.h"
#include "server/store/presence.h"
#include "server/store/reader.h"
#include "server/store/writer.h"

namespace probe {

struct Store {
  Database& database;
  const StoreReader& reader;
  StoreWriter& writer;
  Presence& presence;
};

}  // namespace probe
