// A FanOut sends the requests of one query to the shards, and gathers their answers.
#pragma once

#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "query/engine/shards.h"

namespace probe {

// Thread-safe. Once a shard could not be reached every request fails, so that an analysis which
// passes over an error cannot go on to an answer that looks whole.
class FanOut {
 public:
  // `shards` must outlive this object.
  FanOut(const Shards& shards, Caller caller);

  const Shards& shards() const { return shards_; }
  const Caller& caller() const { return caller_; }
  // The ordinal of every shard.
  std::vector<size_t> everyone() const;
  // Unavailable, with the shard's name and the cause, if one could not be reached.
  absl::Status trouble() const;

  // The shard, for code that takes a Queries. Its requests count towards `trouble`.
  const Queries& operator[](size_t shard) const { return guards_[shard]; }

  template <typename Response>
  absl::Status Stream(size_t shard, const Message& request, Reply<Response> reply) const {
    return guards_[shard].Stream<Response>(caller_, request, reply);
  }
  template <typename Response>
  absl::StatusOr<Response> Ask(size_t shard, const Message& request) const {
    return guards_[shard].Ask<Response>(caller_, request);
  }

  // Calls `ask` with each ordinal, all at once. Gives what they return in that order, or the first
  // error. One ordinal costs no thread.
  template <typename Result>
  absl::StatusOr<std::vector<Result>> FromEach(
      std::span<const size_t> shards, absl::FunctionRef<absl::StatusOr<Result>(size_t)> ask) const {
    std::vector<Result> results(shards.size());
    ABSL_RETURN_IF_ERROR(AtOnce(shards.size(), [&](size_t i) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(results[i], ask(shards[i]));
      return absl::OkStatus();
    }));
    return results;
  }

  template <typename Response>
  absl::StatusOr<std::vector<Response>> AskEach(std::span<const size_t> shards,
                                                const Message& request) const {
    return FromEach<Response>(shards, [&](size_t shard) { return Ask<Response>(shard, request); });
  }

 private:
  class Guard final : public Queries {
   public:
    Guard(FanOut& fan_out, size_t shard) : fan_out_(fan_out), shard_(shard) {}
    absl::Status Answer(const Caller& caller, const Message& request,
                        Reply<Message> reply) const override;
    absl::StatusOr<std::unique_ptr<RunSource>> OpenSource(const Caller& caller,
                                                          const std::string& run,
                                                          const v1::Filter& filter) const override;

   private:
    FanOut& fan_out_;
    size_t shard_;
  };

  absl::Status AtOnce(size_t count, absl::FunctionRef<absl::Status(size_t)> work) const;

  const Shards& shards_;
  const Caller caller_;
  std::vector<Guard> guards_;
  mutable absl::Mutex mu_;
  absl::Status trouble_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
