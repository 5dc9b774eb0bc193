#include "server/admin/admin_service.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "common/backup/backup_folder.h"
#include "common/net/channel.h"
#include "server/admin/store_check.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

// `response` may hold what is to go with the file's name.
absl::Status SendFile(const fs::path& store, const Database::File& file, Unreadable unreadable,
                      v1::BackUpResponse response, grpc::ServerWriter<v1::BackUpResponse>& stream) {
  const auto send = [&] {
    return stream.Write(response) ? absl::OkStatus() : absl::CancelledError("the reader has gone");
  };
  response.mutable_file()->set_name(file.name);
  response.mutable_file()->set_size_bytes(file.size);
  ABSL_RETURN_IF_ERROR(send());
  response.Clear();
  const auto send_block = [&](uint64_t offset, std::string_view bytes) {
    response.set_offset(offset);
    response.set_data(bytes);
    return send();
  };
  return file.contents ? send_block(0, *file.contents)
                       : ReadBlocks(store / file.name, file.size, send_block, unreadable);
}

}  // namespace

grpc::Status AdminService::DeleteRun(grpc::ServerContext*, const v1::DeleteRunRequest* request,
                                     v1::DeleteRunResponse* response) {
  const absl::StatusOr<uint64_t> bytes = housekeeper_.Delete(request->run(), request->force());
  response->set_size_bytes(bytes.value_or(0));
  return ToGrpc(bytes.status());
}

grpc::Status AdminService::BackUp(grpc::ServerContext* context, const v1::BackUpRequest*,
                                  grpc::ServerWriter<v1::BackUpResponse>* stream) {
  return ToGrpc(housekeeper_.Undisturbed([&]() -> absl::Status {
    const std::string& store = database_.folder();
    // The check comes before the copy, so that the copy has its marks.
    v1::BackUpResponse first;
    ABSL_ASSIGN_OR_RETURN(*first.mutable_check(), CheckStoreAndRemember(database_, writer_, [&] {
      return context->IsCancelled();
    }));
    // What cannot be read is left out only of a backup that is reported as damaged.
    const Unreadable unreadable =
        first.check().damage().empty() ? Unreadable::kIsAnError : Unreadable::kIsPassedOver;
    const auto send = [&](const Database::File& file) {
      return SendFile(store, file, unreadable, std::exchange(first, {}), *stream);
    };
    // The database goes first. Chunks are in their files before it names them, and stay there.
    ABSL_RETURN_IF_ERROR(database_.ForEachFile(send));
    std::error_code error;
    std::vector<Database::File> files;
    for (const auto& entry : fs::directory_iterator(ChunkFolder(store), error)) {
      if (!entry.is_regular_file(error)) continue;
      files.push_back({"chunks/" + entry.path().filename().string(), entry.file_size(error)});
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      return absl::ErrnoToStatus(error.value(), "cannot list the store's files");
    }
    for (const Database::File& file : files) ABSL_RETURN_IF_ERROR(send(file));
    return absl::OkStatus();
  }));
}

grpc::Status AdminService::CheckStore(grpc::ServerContext* context, const v1::CheckStoreRequest*,
                                      v1::CheckStoreResponse* response) {
  return ToGrpc(housekeeper_.Undisturbed([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, CheckStoreAndRemember(database_, writer_,
                                                           [&] { return context->IsCancelled(); }));
    return absl::OkStatus();
  }));
}

}  // namespace probe
