#include "common/net/client_tls.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "grpcpp/security/tls_credentials_options.h"

namespace probe {
namespace {

namespace tls = grpc::experimental;

// Every rank of a job may be reading the same shared folder.
constexpr absl::Duration kCheckEvery = absl::Seconds(5);

class Verifier final : public tls::ExternalCertificateVerifier {
 public:
  explicit Verifier(std::shared_ptr<ClientTls> owner) : owner_(std::move(owner)) {}

  bool Verify(tls::TlsCustomVerificationCheckRequest* request, std::function<void(grpc::Status)>,
              grpc::Status* status) override {
    const grpc::string_ref leaf = request->peer_cert(), rest = request->peer_cert_full_chain();
    const std::string refusal = owner_->Judge(std::string(leaf.begin(), leaf.end()) +
                                              std::string(rest.begin(), rest.end()));
    *status = refusal.empty() ? grpc::Status::OK : grpc::Status(grpc::UNAUTHENTICATED, refusal);
    return true;
  }
  void Cancel(tls::TlsCustomVerificationCheckRequest*) override {}

 private:
  const std::shared_ptr<ClientTls> owner_;
};

// Empty if the certificate is for this server.
std::string WrongName(X509* certificate, const Holder& holder, const ClientTls::Options& options) {
  const std::string& wanted = options.server_name.empty() ? options.host : options.server_name;
  if (IsForHost(certificate, wanted)) return "";
  // Such a common name need not look like a host's.
  if (holder.hosts.empty() && !holder.name.empty() && holder.name == options.server_name) return "";
  const std::string start = "the server's certificate is not for that name, " + wanted;
  constexpr std::string_view kWays =
      "\"tls_server_name\", --tls-server-name or PROBE_TLS_SERVER_NAME";
  if (!holder.hosts.empty()) {
    return absl::StrCat(start, ", but for ", absl::StrJoin(holder.hosts, ", "),
                        "; issue it with `probe certs --host NAME`, or give one of those as ",
                        kWays);
  }
  if (holder.name.empty()) return start + "; it has no alternative name and no common name";
  return absl::StrCat(start, "; it has no alternative names, so give its common name, \"",
                      holder.name, "\", as ", kWays);
}

ClientTls::Shown JudgeServer(std::string chain, const Trust& trust,
                             const ClientTls::Options& options) {
  ClientTls::Shown shown{std::move(chain)};
  const std::vector<Certificate> links =
      ParseCertificates(shown.chain, "").value_or(std::vector<Certificate>());
  Admission& admission = shown.admission = trust.CheckPeer(links, TlsSide::kServer);
  if (admission.cause == "other_authority") {
    shown.refusal =
        "the server's certificate was not issued by the ca.crt in " + options.folder.path;
  } else if (!admission.accepted()) {
    shown.refusal = absl::StrCat("the server's certificate ", admission.holder.Text(),
                                 " is not accepted: ", admission.problem, admission.remark);
  } else {
    shown.refusal = WrongName(links[0].get(), admission.holder, options);
    if (!shown.refusal.empty()) admission.cause = "wrong_name";
  }
  return shown;
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ClientTls::Credentials(
    const Options& options) {
  absl::MutexLock lock(mu_);
  if (folder_ != nullptr && options == options_) {
    folder_->Refresh();
  } else {
    ABSL_ASSIGN_OR_RETURN(folder_, TlsFolder::Open(options.folder));
    options_ = options;
  }
  checked_ = absl::Now();
  shown_.reset();

  const std::shared_ptr<const TlsSet> set = folder_->set();
  const auto provider = std::make_shared<tls::InMemoryCertificateProvider>();
  // Only so that gRPC does not load the system's authorities.
  ABSL_RETURN_IF_ERROR(provider->UpdateRoot(set->files.authority));
  ABSL_RETURN_IF_ERROR(provider->UpdateIdentityKeyCertPair(
      std::vector<tls::IdentityKeyOrSignerCertPair>{{set->files.key, set->files.certificate}}));
  tls::TlsChannelCredentialsOptions settings;
  settings.set_root_certificate_provider(provider);
  settings.set_identity_certificate_provider(provider);
  // Trust takes the place of gRPC's own check, whose revocation fails open and which gives no
  // cause.
  settings.set_verify_server_certs(false);
  settings.set_check_call_host(false);
  settings.set_certificate_verifier(Verifier::Create<Verifier>(shared_from_this()));
  return tls::TlsCredentials(settings);
}

absl::Status ClientTls::CheckAgain() {
  absl::MutexLock lock(mu_);
  if (!shown_ || absl::Now() - checked_ < kCheckEvery) return absl::OkStatus();
  checked_ = absl::Now();
  folder_->Refresh();
  shown_ = JudgeServer(std::move(shown_->chain), folder_->set()->trust, options_);
  return shown_->refusal.empty() ? absl::OkStatus() : absl::UnauthenticatedError(shown_->refusal);
}

std::string ClientTls::Judge(std::string chain) {
  absl::MutexLock lock(mu_);
  shown_ = JudgeServer(std::move(chain), folder_->set()->trust, options_);
  return shown_->refusal;
}

std::optional<ClientTls::Shown> ClientTls::shown() const {
  absl::MutexLock lock(mu_);
  return shown_;
}

std::vector<std::string> ClientTls::TakeWarnings() {
  absl::MutexLock lock(mu_);
  if (folder_ == nullptr) return {};
  std::vector<std::string> warnings = folder_->Warnings();
  const std::vector<std::string> before = std::exchange(told_, warnings);
  std::erase_if(warnings,
                [&](const std::string& line) { return std::ranges::count(before, line); });
  return warnings;
}

}  // namespace probe
