// A Webhook is the background thread that posts new kinds of failure to a URL, in a body that Slack
// accepts. docs/notifications.md describes the body and the retries.
#pragma once

#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "server/store/store.h"

namespace probe {

// InvalidArgument, without quoting it, unless `url` is an http or https URL. A URL is a secret.
absl::Status CheckWebhookUrl(const std::string& url);

// One message about these failures of a job, as JSON.
std::string WebhookBody(const stored::Run& job, const std::vector<stored::Notice>& notices);

// Nothing else waits for it, so a receiver that hangs only delays its own messages.
class Webhook {
 public:
  // With an empty `url` it posts nothing, and marks each notice as done, so that a webhook that is
  // set up later gets no old news. What `store` refers to must outlive this object.
  Webhook(std::string url, Store store);
  // Cuts short a request in hand. Its notices are posted after the next start.
  ~Webhook() { stop_.Notify(); }

 private:
  void Run();
  // Tries until the receiver has taken the body or refused it, or an hour has passed. Returns false
  // if this object is being destroyed.
  bool Deliver(const std::string& body, const std::string& run);

  const std::string url_;
  const Store store_;
  absl::Notification stop_;
  std::jthread thread_;
};

}  // namespace probe
