// Builds the request that asks which server of a group should take a stream.
#pragma once

#include "common/record/jobs.h"
#include "probe/v1/peers.pb.h"

namespace probe {

inline v1::PlaceRequest PlaceRequestFor(const v1::Hello& hello) {
  v1::PlaceRequest request;
  request.set_run(NameForLaunch(hello.run(), hello.environment().launch()));
  request.set_rank(hello.rank());
  request.set_token(hello.token());
  request.set_has_attempt(hello.has_attempt());
  return request;
}

}  // namespace probe
