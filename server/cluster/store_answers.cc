#include "server/cluster/store_answers.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/base/digest.h"
#include "common/record/jobs.h"
#include "server/cluster/cluster_run.h"
#include "server/cluster/ticket_times.h"
#include "server/shard/calls.h"
#include "server/shard/jobs.h"
#include "server/shard/listing.h"
#include "server/shard/run_export.h"
#include "server/shard/store_source.h"
#include "server/shard/summary.h"
#include "server/store/chunk_file.h"
#include "server/store/jobs.h"
#include "server/watch/step_source.h"

namespace probe {
namespace {

using Context = Answers::Context;

absl::Status Sent(bool heard) {
  return heard ? absl::OkStatus() : absl::CancelledError("the reader has gone");
}

template <typename Question>
keys::Table MarksFor(const Question& question) {
  return question.monitoring() ? keys::Table::kPeersDue : keys::Table::kDue;
}

// Each method answers the question that it takes, about a run that has been found.
class Store {
 public:
  explicit Store(const OwnParts& own) : own_(own), reader_(own.reader), due_(own.query.due()) {}

  absl::Status Answer(uint32_t run, const v1::RunInventoryQuestion& question,
                      Reply<v1::RunInventory> reply) {
    v1::RunInventory inventory;
    ABSL_ASSIGN_OR_RETURN(const stored::Run record, reader_.RunWithId(run));
    inventory.set_created_unix_seconds(record.created_unix_seconds());
    inventory.set_job_name(JobNameOf(record));
    inventory.set_started_unix_micros(record.started_unix_micros());
    // Read first: an attempt that is not listed below has then had no part in these marks.
    if (question.most_due() > 0) {
      ABSL_ASSIGN_OR_RETURN(const auto steps,
                            MarkedSteps(reader_.database(), MarksFor(question), run,
                                        question.first_due(), question.most_due()));
      for (const DueSteps::Step& step : steps) {
        v1::RunInventory::Due& due = *inventory.add_due();
        due.set_step(step.step);
        due.set_mark(step.mark);
      }
    }
    ABSL_RETURN_IF_ERROR(reader_.database().Scan(
        question.ranks_size() == 1 ? keys::Rank(run, question.ranks(0))
                                   : keys::Prefix(keys::Table::kAttempt, run),
        "", [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_ASSIGN_OR_RETURN(const auto attempt, ParseStored<stored::Attempt>(value));
          if (Chosen(question.ranks(), attempt.attempt().rank())) {
            *inventory.add_attempts() = Describe(run, attempt, question);
          }
          return true;
        }));
    inventory.set_unix_nanoseconds(absl::GetCurrentTimeNanos());
    return Sent(reply(inventory));
  }

  absl::Status Answer(uint32_t run, const v1::SummaryQuestion& question,
                      Reply<v1::SummaryAnswer> reply) {
    std::map<uint32_t, const v1::SummaryQuestion::Numbers*> numbers;
    for (const auto& each : question.numbers()) numbers[each.rank()] = &each;
    SummaryPart part{[&](uint32_t rank, uint32_t attempt) {
      const auto found = numbers.find(rank);
      return found == numbers.end() ? attempt : ShownAs(*found->second, attempt);
    }};
    v1::SummaryAnswer answer;
    v1::GetSummaryResponse& summary = *answer.mutable_summary();
    ABSL_ASSIGN_OR_RETURN(summary,
                          Summarise(reader_, own_.presence, run, question.filter(), &part));
    for (const auto& [op, calls] : part.checked) {
      v1::SummaryAnswer::Checked& checked = *answer.add_checked();
      checked.set_op(op);
      checked.set_calls(calls.calls);
      checked.mutable_ranks()->Assign(calls.ranks.begin(), calls.ranks.end());
    }
    ABSL_ASSIGN_OR_RETURN(const auto steps, due_.List({run}));
    for (const DueSteps::Step& step : steps) answer.add_due_steps(step.step);
    ABSL_ASSIGN_OR_RETURN(const StoreReader::Tickets tickets, reader_.QueueEnds());
    times_.Answer(question.unix_microseconds(), tickets, summary);
    summary.set_worker_problem(own_.worker_problem());
    ABSL_RETURN_IF_ERROR(own_.query.AddUnmatchedLists(run, summary));
    return Sent(reply(answer));
  }

  absl::Status Answer(uint32_t run, const v1::ResultsQuestion& question,
                      Reply<v1::ResultsAnswer> reply) {
    v1::ResultsAnswer answer;
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_page(),
                          ListPage(reader_, run, question.request(), answer.mutable_tokens()));
    return Sent(reply(answer));
  }

  absl::Status Answer(uint32_t run, const v1::ListStepsRequest& request,
                      Reply<v1::ListStepsResponse> reply) {
    return ListStoredSteps(reader_, own_.presence, run, request.filter(), reply);
  }

  absl::Status Answer(uint32_t run, const v1::ReadCallsRequest& request,
                      Reply<v1::ReadCallsResponse> reply) {
    return ReadCallPages(reader_, run, request, reply);
  }

  absl::Status Answer(uint32_t run, const v1::ReadChunksRequest& request,
                      Reply<v1::ReadChunksResponse> reply) {
    return reader_.ReadChunks(run, request.digests(), [&](StoreReader::Chunks& chunks) {
      v1::ReadChunksResponse response;
      response.mutable_chunks()->Swap(&chunks);
      return reply(response);
    });
  }

  absl::Status Answer(uint32_t run, const v1::ChunksQuestion& question,
                      Reply<v1::ReadChunksResponse> reply) {
    ChunkReader file(reader_.database(), run, reader_.on_damage());
    for (size_t at = 0; at < question.digests().size(); at += sizeof(Digest)) {
      v1::ReadChunksResponse response;
      v1::Chunk& chunk = *response.add_chunks();
      chunk.set_digest(question.digests().substr(at, sizeof(Digest)));
      ABSL_ASSIGN_OR_RETURN(const absl::Cord data, file.Read(chunk.digest()));
      chunk.set_data(data);
      ABSL_RETURN_IF_ERROR(Sent(reply(response)));
    }
    return absl::OkStatus();
  }

  absl::Status Answer(uint32_t run, const v1::ExportQuestion& question,
                      Reply<v1::UploadRequest> reply) {
    return ExportAttempt(reader_, {run, question.rank(), question.attempt()}, reply);
  }

  absl::Status Answer(uint32_t run, const v1::SharedStepQuestion& question,
                      Reply<v1::ListStepsResponse> reply) {
    ABSL_ASSIGN_OR_RETURN(const StepIndex index, ReadStepIndex(reader_, run, question.step()));
    if (!index.judged) return absl::OkStatus();
    for (const stored::Attempt& record : index.attempts) {
      v1::ListStepsResponse page;
      const v1::Attempt& attempt = *page.mutable_attempt() = record.attempt();
      const auto found = index.sequences.find({run, attempt.rank(), attempt.attempt()});
      if (found != index.sequences.end()) {
        v1::ListStepsResponse::Step& step = *page.add_steps();
        step.set_step(question.step());
        step.set_first_sequence(found->second.empty() ? 1 : found->second.front());
        step.set_last_sequence(found->second.empty() ? 0 : found->second.back());
      }
      if (record.last_step() > question.step()) page.add_steps()->set_step(record.last_step());
      ABSL_RETURN_IF_ERROR(Sent(reply(page)));
    }
    return absl::OkStatus();
  }

  absl::Status Answer(uint32_t run, const v1::SharedCallsQuestion& question,
                      Reply<v1::ReadCallsResponse> reply) {
    const v1::ReadCallsRequest& request = question.request();
    if (request.steps_size() != 1) return absl::InvalidArgumentError("one step is needed");
    const std::string first = keys::Shared(
        {{run, request.rank(), request.attempt()}, request.first_sequence()}, request.steps(0));
    v1::ReadCallsResponse page;
    size_t bytes = 0;
    ABSL_RETURN_IF_ERROR(
        reader_.database().Scan(first.substr(0, first.size() - sizeof request.first_sequence()),
                                first, [&](std::string_view at, auto) -> absl::StatusOr<bool> {
                                  const CallKey key = keys::ParseShared(at);
                                  if (key.sequence > request.last_sequence()) return false;
                                  v1::Call& call = *page.add_calls();
                                  ABSL_ASSIGN_OR_RETURN(call, reader_.Call(key));
                                  bytes += call.ByteSizeLong();
                                  return bytes < request.page_bytes();
                                }));
    return Sent(reply(page));
  }

  absl::Status Answer(uint32_t run, const v1::RevisionQuestion& question, Reply<v1::Done>) {
    ABSL_ASSIGN_OR_RETURN(const v1::Policy policy, due_.PolicyOf(run));
    for (const v1::RevisionQuestion::Revision& revision : question.revisions()) {
      const CallKey key = CallKey::Of(run, revision.id());
      ABSL_ASSIGN_OR_RETURN(const v1::Call call, reader_.Call(key));
      ABSL_RETURN_IF_ERROR(due_.Revise(key.attempt, call, policy, revision.verdict()));
    }
    if (question.replicas_compared()) ABSL_RETURN_IF_ERROR(own_.writer.NoteReplicasCompared(run));
    // The step may be due only on another server, whose disk would outlast a power cut here.
    if (!question.has_compared()) return own_.writer.Sync();
    return own_.writer.ClearDue(run, question.compared().step(), question.compared().mark());
  }

  absl::Status Answer(uint32_t run, const v1::FailedOpsQuestion&,
                      Reply<v1::FailedOpsAnswer> reply) {
    ABSL_ASSIGN_OR_RETURN(const std::set<std::string> ops, own_.writer.FailedOps(run));
    v1::FailedOpsAnswer answer;
    answer.mutable_ops()->Assign(ops.begin(), ops.end());
    return Sent(reply(answer));
  }

  absl::Status ListRuns(Context* context, const v1::RunsQuestion& question,
                        v1::RunsAnswer& answer) {
    ABSL_RETURN_IF_ERROR(
        FromGrpc(own_.query.ListRuns(context, &question.request(), answer.mutable_page())));
    for (const v1::Run& listed : answer.page().runs()) {
      v1::RunsAnswer::Ranks& ranks = *answer.add_ranks();
      const absl::StatusOr<stored::Run> run = reader_.FindRun(JobName(listed.name(), listed.job()));
      if (absl::IsNotFound(run.status())) continue;
      ABSL_RETURN_IF_ERROR(run.status());
      ABSL_ASSIGN_OR_RETURN(const auto attempts, reader_.Attempts(run->id()));
      for (const stored::Attempt& record : attempts) ranks.add_ranks(record.attempt().rank());
    }
    return absl::OkStatus();
  }

  absl::Status ListJobs(Context*, const v1::FindJobRequest& request, v1::FindJobResponse& answer) {
    ABSL_ASSIGN_OR_RETURN(answer, FindStoredJob(reader_, request.run(), /*any_job=*/true));
    return absl::OkStatus();
  }

  absl::Status ListDueRuns(Context*, const v1::DueRunsQuestion& question,
                           v1::DueRunsAnswer& answer) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<DueSteps::Run> runs,
                          RunsWithMarks(reader_.database(), MarksFor(question)));
    for (const DueSteps::Run& due : runs) {
      const absl::StatusOr<stored::Run> run = reader_.RunWithId(due.id);
      if (absl::IsNotFound(run.status())) continue;
      ABSL_RETURN_IF_ERROR(run.status());
      answer.add_runs(JobNameOf(*run));
    }
    return absl::OkStatus();
  }

 private:
  v1::RunInventory::Attempt Describe(uint32_t run, const stored::Attempt& record,
                                     const v1::RunInventoryQuestion& question) const {
    const v1::Attempt& attempt = record.attempt();
    v1::RunInventory::Attempt held;
    held.set_rank(attempt.rank());
    held.set_attempt(attempt.attempt());
    held.set_started_unix_seconds(attempt.started_unix_seconds());
    held.set_updated_unix_seconds(record.updated_unix_seconds());
    held.set_finished(attempt.finished());
    held.set_connected(!attempt.finished() &&
                       own_.presence.Has({run, attempt.rank(), attempt.attempt()}));
    held.set_last_step(record.last_step());
    held.set_has_token(!question.token().empty() && record.token() == question.token());
    if (question.monitoring()) {
      if (record.has_monitored()) *held.mutable_monitored() = record.monitored();
      held.set_job(attempt.environment().job());
    }
    return held;
  }

  const OwnParts own_;
  const StoreReader& reader_;
  StoreDueSteps& due_;
  TicketTimes times_;
};

template <typename Question, typename Answer>
void AddFrom(const std::shared_ptr<Store>& store, const OwnParts& own, Answers& answers) {
  AddAboutRun<Question, Answer>(
      own, answers, [store](Context*, uint32_t run, const Question& question, Reply<Answer> reply) {
        return store->Answer(run, question, reply);
      });
}

}  // namespace

void AddStoreAnswers(const OwnParts& own, Answers& answers) {
  const auto store = std::make_shared<Store>(own);
  AddFrom<v1::RunInventoryQuestion, v1::RunInventory>(store, own, answers);
  AddFrom<v1::SummaryQuestion, v1::SummaryAnswer>(store, own, answers);
  AddFrom<v1::ResultsQuestion, v1::ResultsAnswer>(store, own, answers);
  AddFrom<v1::ListStepsRequest, v1::ListStepsResponse>(store, own, answers);
  AddFrom<v1::ReadCallsRequest, v1::ReadCallsResponse>(store, own, answers);
  AddFrom<v1::ReadChunksRequest, v1::ReadChunksResponse>(store, own, answers);
  AddFrom<v1::ChunksQuestion, v1::ReadChunksResponse>(store, own, answers);
  AddFrom<v1::ExportQuestion, v1::UploadRequest>(store, own, answers);
  AddFrom<v1::SharedStepQuestion, v1::ListStepsResponse>(store, own, answers);
  AddFrom<v1::SharedCallsQuestion, v1::ReadCallsResponse>(store, own, answers);
  AddFrom<v1::RevisionQuestion, v1::Done>(store, own, answers);
  AddFrom<v1::FailedOpsQuestion, v1::FailedOpsAnswer>(store, own, answers);
  answers.Add<v1::RunsQuestion, v1::RunsAnswer>(std::bind_front(&Store::ListRuns, store));
  answers.Add<v1::DueRunsQuestion, v1::DueRunsAnswer>(std::bind_front(&Store::ListDueRuns, store));
  answers.Add<v1::FindJobRequest, v1::FindJobResponse>(std::bind_front(&Store::ListJobs, store));
  answers.Add(own.query, &QueryService::GetCall);
  answers.Add(own.query, &QueryService::ExplainCall);
  answers.Add(own.query, &QueryService::Recheck);
  answers.Add(own.query, &QueryService::ControlRun);
  answers.Add(own.admin, &AdminService::DeleteRun);
}

}  // namespace probe
