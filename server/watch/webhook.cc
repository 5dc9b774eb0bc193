#include "server/watch/webhook.h"

#include <filesystem>
#include <memory>

#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "common/record/failure_text.h"
#include "server/log.h"
#include "server/store/jobs.h"

namespace probe {
namespace {

// The failures that one step brings are mostly found within this time, and make one message.
constexpr absl::Duration kPostingInterval = absl::Milliseconds(500);
constexpr absl::Duration kLongestPause = absl::Minutes(1);
constexpr absl::Duration kGiveUpAfter = absl::Hours(1);
constexpr long kRequestSeconds = 10;
constexpr size_t kMostLines = 10;

struct PostResult {
  long status = 0;  // 0: there was no answer.
  std::string problem;
  absl::Duration retry_after;

  bool taken() const { return status / 100 == 2; }
  bool worth_retrying() const {
    return status == 0 || status == 408 || status == 429 || status >= 500;
  }
};

// libcurl's own default is a path on the host that built it.
const char* TrustedCertificates() {
  if (const char* chosen = std::getenv("SSL_CERT_FILE")) return chosen;
  constexpr const char* kDebian = "/etc/ssl/certs/ca-certificates.crt";
  std::error_code ignored;
  return std::filesystem::exists(kDebian, ignored) ? kDebian : "/etc/pki/tls/certs/ca-bundle.crt";
}

PostResult PostJson(const std::string& url, const std::string& body,
                    const absl::Notification& stop) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(),
                                                                  curl_easy_cleanup);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  CURL* const curl = owner.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "probe-server/" PROBE_VERSION);
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kRequestSeconds);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CAINFO, TrustedCertificates());
  const curl_write_callback discard = [](char*, size_t, size_t size, void*) { return size; };
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
  const curl_xferinfo_callback stopped = [](void* flag, curl_off_t, curl_off_t, curl_off_t,
                                            curl_off_t) -> int {
    return static_cast<const absl::Notification*>(flag)->HasBeenNotified();
  };
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, stopped);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &stop);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);

  PostResult result;
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &result.status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  result.retry_after = absl::Seconds(seconds);
  result.problem = result.status == 0 ? curl_easy_strerror(code)
                                      : absl::StrCat("it answered with status ", result.status);
  return result;
}

}  // namespace

absl::Status CheckWebhookUrl(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const bool valid = (url.starts_with("http://") || url.starts_with("https://")) &&
                     curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  return valid ? absl::OkStatus()
               : absl::InvalidArgumentError("must be a URL that begins with https:// or http://");
}

std::string WebhookBody(const stored::Run& job, const std::vector<stored::Notice>& notices) {
  std::string text = absl::StrCat("probe found wrong results in the run \"", job.name(), "\":");
  auto findings = nlohmann::ordered_json::array();
  for (const stored::Notice& notice : notices) {
    const v1::Failure& failure = notice.failure();
    if (findings.size() < kMostLines) absl::StrAppend(&text, "\n", Printable(FailureText(failure)));
    findings.push_back({{"op", failure.op()},
                        {"cause", Word(failure.cause())},
                        {"rank", failure.rank()},
                        {"step", failure.step()},
                        {"id", failure.id()},
                        {"last_passed_step", nullptr}});
    if (failure.has_last_passed_step())
      findings.back()["last_passed_step"] = failure.last_passed_step();
  }
  if (notices.size() > kMostLines)
    absl::StrAppend(&text, "\n... and ", notices.size() - kMostLines, " more.");
  absl::StrAppend(&text, "\nFor details, run: probe results ", ShellWord(JobNameOf(job)));
  // Slack would take these three, in a name of the user's, for a link or a mention.
  absl::StrReplaceAll({{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}, &text);
  return nlohmann::ordered_json{{"text", text},
                                {"mrkdwn", false},
                                {"run", job.name()},
                                {"job", JobIdOf(job)},
                                {"findings", findings}}
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Webhook::Webhook(std::string url, Store store)
    : url_(std::move(url)), store_(store), thread_([this] { Run(); }) {}

void Webhook::Run() {
  Notices& notices = store_.writer.notices();
  const auto is_due = [](const stored::Notice& notice) {
    return notice.posting() == stored::Notice::POSTING_DUE;
  };
  const auto finish = [&](stored::Notice& notice) {
    if (is_due(notice)) notice.set_posting(stored::Notice::POSTING_DONE);
  };
  for (uint64_t seen = 0; !stop_.WaitForNotificationWithTimeout(kPostingInterval);) {
    if (const uint64_t version = notices.version(); std::exchange(seen, version) == version)
      continue;
    for (const auto& [run, due] : notices.Select(is_due).value_or(Notices::ByRun())) {
      const absl::StatusOr<stored::Run> job = store_.reader.RunWithId(run);
      if (!job.ok()) continue;  // It has just been deleted.
      if (!url_.empty() && !Deliver(WebhookBody(*job, due), job->name())) return;
      for (const stored::Notice& notice : due)
        notices.Update(run, notice.failure(), finish).IgnoreError();
    }
  }
}

bool Webhook::Deliver(const std::string& body, const std::string& run) {
  const absl::Time deadline = absl::Now() + kGiveUpAfter;
  for (absl::Duration pause = absl::Seconds(1);; pause = std::min(2 * pause, kLongestPause)) {
    const PostResult result = PostJson(url_, body, stop_);
    if (result.taken()) return true;
    if (stop_.HasBeenNotified()) return false;
    const absl::Duration wait = std::max(pause, result.retry_after);
    const bool again = result.worth_retrying() && absl::Now() + wait < deadline;
    LogSparingly(again ? Level::kWarning : Level::kError, "webhook_failed",
                 absl::StrCat("cannot post the findings of the run \"", run, "\" to the webhook: ",
                              result.problem, again ? "; trying again" : "; giving up"),
                 {{"run", run}});
    if (!again) return true;
    if (stop_.WaitForNotificationWithTimeout(wait)) return false;
  }
}

}  // namespace probe
