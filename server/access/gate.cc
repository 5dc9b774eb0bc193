#include "server/access/gate.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/net/channel.h"
#include "grpcpp/security/auth_metadata_processor.h"
#include "server/access/rules.h"
#include "server/log.h"

namespace probe {
namespace {

namespace tls = grpc::experimental;

constexpr absl::Duration kWatchEvery = absl::Seconds(1);
constexpr absl::Duration kRemindEvery = absl::Hours(24);
constexpr size_t kMostRemembered = 4096;

std::string Refusal(const Admission& admission) {
  if (admission.cause == "no_certificate") {
    return "the server needs a client certificate, and none was shown";
  }
  return absl::StrCat("the server does not trust the client certificate ", admission.holder.Text(),
                      ": ", admission.problem);
}

}  // namespace

class Gate::Processor final : public grpc::AuthMetadataProcessor {
 public:
  explicit Processor(Gate& gate) : gate_(gate) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& headers, grpc::AuthContext* context, OutputMetadata*,
                       OutputMetadata*) override {
    const auto only = [&](const char* name) {
      if (headers.count(name) != 1) return std::string_view();
      const grpc::string_ref value = headers.find(name)->second;
      return std::string_view(value.data(), value.size());
    };
    return ToGrpc(gate_.Decide(ChainOf(*context), only(":path"), only("user-agent")));
  }

 private:
  Gate& gate_;
};

absl::StatusOr<std::unique_ptr<Gate>> Gate::Open(TlsFolder::Options options, OpenCalls& calls) {
  ABSL_ASSIGN_OR_RETURN(auto folder, TlsFolder::Open(std::move(options)));
  std::unique_ptr<Gate> self(new Gate(std::move(folder), calls));
  ABSL_RETURN_IF_ERROR(self->Present());
  ABSL_ASSIGN_OR_RETURN(auto settings, tls::TlsServerCredentialsOptions::Create(self->provider_));
  settings.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_BUT_DONT_VERIFY);
  self->credentials_ = tls::TlsServerCredentials(settings);
  self->credentials_->SetAuthMetadataProcessor(std::make_shared<Processor>(*self));
  self->thread_ = std::jthread([gate = self.get()] { gate->Watch(); });
  return self;
}

Gate::~Gate() { stopping_.Notify(); }

absl::Status Gate::Present() {
  const std::shared_ptr<const TlsSet> set = folder_->set();
  return provider_->UpdateIdentityKeyCertPair(
      std::vector<tls::IdentityKeyOrSignerCertPair>{{set->files.key, set->files.certificate}});
}

std::shared_ptr<const Admission> Gate::Admit(const std::string& chain) {
  const std::shared_ptr<const TlsSet> set = folder_->set();
  {
    absl::MutexLock lock(mu_);
    if (std::exchange(accepted_by_, set) != set) accepted_.clear();
    const auto known = accepted_.find(chain);
    const auto in_date = [now = absl::Now()](const Expiry& expiry) { return now < expiry.time; };
    if (known != accepted_.end() && std::ranges::all_of(known->second->expiries, in_date)) {
      return known->second;
    }
  }
  auto admission = std::make_shared<const Admission>(set->trust.CheckPeer(
      ParseCertificates(chain, "").value_or(std::vector<Certificate>()), TlsSide::kClient));
  absl::MutexLock lock(mu_);
  if (accepted_.size() >= kMostRemembered) accepted_.clear();
  if (admission->accepted() && accepted_by_ == set) accepted_[chain] = admission;
  return admission;
}

absl::Status Gate::Decide(const std::string& chain, std::string_view method,
                          std::string_view agent) {
  const std::shared_ptr<const Admission> admission = Admit(chain);
  const absl::Status status =
      admission->accepted() ? Authorize(admission->holder, method)
                            : absl::UnauthenticatedError(Refusal(*admission) + admission->remark);
  if (status.ok()) return status;
  const std::string_view cause = admission->accepted() ? "wrong_role" : admission->cause;
  {
    absl::MutexLock lock(mu_);
    ++refusals_[cause];
  }
  // The line has no reading of a clock, so that a repeat is known as one.
  const std::string why = admission->accepted()
                              ? absl::StrCat("the client certificate ", admission->holder.Text(),
                                             " has no role for ", method.substr(0, 200))
                              : Refusal(*admission);
  LogSparingly(Level::kWarning, "call_refused", absl::StrCat("refused a call: ", why),
               {{"cause", cause},
                {"method", method.substr(0, 200)},
                {"certificate", admission->holder.name},
                {"serial", admission->holder.serial},
                {"agent", agent.substr(0, 200)}});
  return status;
}

std::map<std::string_view, uint64_t> Gate::refusals() const {
  absl::MutexLock lock(mu_);
  return refusals_;
}

void Gate::Watch() {
  while (!stopping_.WaitForNotificationWithTimeout(kWatchEvery)) {
    const std::shared_ptr<const TlsSet> before = folder_->set();
    if (folder_->Refresh()) {
      const std::shared_ptr<const TlsSet> set = folder_->set();
      const absl::Status presented =
          set->files.certificate == before->files.certificate ? absl::OkStatus() : Present();
      if (!presented.ok()) LogEvent(Level::kError, "tls_problem", presented.message());
      if (!set->trust.closed()) {
        LogEvent(Level::kInfo, "tls_reloaded",
                 "took up the changed files in " + folder_->options().path,
                 {{"serial", set->holder.serial}, {"expires", UtcText(set->holder.expires)}});
      }
    }
    LogWarnings();
    EndRefusedCalls();
  }
}

void Gate::LogWarnings() {
  if (absl::Now() - logged_all_ > kRemindEvery) logged_.clear(), logged_all_ = absl::Now();
  const std::vector<std::string> before = std::exchange(logged_, folder_->Warnings());
  for (const std::string& warning : logged_) {
    if (std::ranges::count(before, warning) == 0) LogEvent(Level::kWarning, "tls_warning", warning);
  }
}

void Gate::EndRefusedCalls() {
  for (const auto& [chain, count] : calls_.ByChain()) {
    const std::shared_ptr<const Admission> admission = Admit(chain);
    if (admission->accepted()) continue;
    calls_.Cancel(chain);
    LogSparingly(
        Level::kWarning, "calls_ended", "ended open calls: " + Refusal(*admission),
        {{"cause", admission->cause}, {"serial", admission->holder.serial}, {"calls", count}});
  }
}

}  // namespace probe
