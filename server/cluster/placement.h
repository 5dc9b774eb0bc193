// Decides which server of a group takes a stream from a folder that they all watch.
#pragma once

#include <map>
#include <string>

#include "absl/synchronization/mutex.h"
#include "probe/v1/ingest.pb.h"
#include "query/queries.h"

namespace probe {

// Thread-safe.
class Placement {
 public:
  // `engine` must outlive this object.
  Placement(const Queries& engine, Caller caller) : engine_(engine), caller_(std::move(caller)) {}

  // Whether it is for this server to take the stream.
  absl::StatusOr<bool> IsOwn(const v1::Hello& hello);

 private:
  const Queries& engine_;
  const Caller caller_;
  absl::Mutex mu_;
  // By token: when a stream was found to be another's. Its files are met again at each listing.
  std::map<std::string, absl::Time> foreign_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
