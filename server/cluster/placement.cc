#include "server/cluster/placement.h"

#include "absl/time/clock.h"
#include "query/placing.h"

namespace probe {

absl::StatusOr<bool> Placement::IsOwn(const v1::Hello& hello) {
  constexpr absl::Duration kRememberFor = absl::Seconds(10);
  absl::MutexLock lock(mu_);
  std::erase_if(foreign_,
                [&](const auto& each) { return absl::Now() - each.second > kRememberFor; });
  if (foreign_.contains(hello.token())) return false;
  ABSL_ASSIGN_OR_RETURN(const auto place,
                        engine_.Ask<v1::PlaceResponse>(caller_, PlaceRequestFor(hello)));
  if (!place.address().empty()) foreign_[hello.token()] = absl::Now();
  return place.address().empty();
}

}  // namespace probe
