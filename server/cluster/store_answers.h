// The answers that a server of a group gives from its own store.
#pragma once

#include "server/admin/admin_service.h"
#include "server/cluster/answers.h"
#include "server/shard/query_service.h"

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

// Together they add every answer but that to a CompareRanksQuestion.
void AddStoreAnswers(const OwnParts& own, Answers& answers);

void AddMonitorAnswers(const OwnParts& own, Answers& answers);

// For those: `answer` is absl::Status(Context*, uint32_t run, const Question&, Reply<Answer>), and
// is called once the question's run has been found.
template <typename Question, typename Answer, typename Function>
void AddAboutRun(const OwnParts& own, Answers& answers, const Function& answer) {
  answers.AddStream<Question, Answer>(
      [own, answer](Answers::Context* context, const Question& question, Reply<Answer> reply) {
        const auto about = [&](const stored::Run& run) {
          return answer(context, run.id(), question, reply);
        };
        if constexpr (requires { question.run(); }) {
          return FromGrpc(own.query.WithRun(question.run(), about));
        } else {
          return FromGrpc(own.query.WithRun(question.request().run(), about));
        }
      });
}

}  // namespace probe
