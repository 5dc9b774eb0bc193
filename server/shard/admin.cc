// Deletes a run from this store, backs the store up, and checks it for damage.
#include <filesystem>

#include "absl/status/status_macros.h"
#include "common/backup/backup_folder.h"
#include "server/admin/store_check.h"
#include "server/shard/handlers.h"

namespace probe::shard {
namespace {

namespace fs = std::filesystem;

// `response` may hold what is to go with the file's name.
absl::Status SendFile(const fs::path& store, const Database::File& file, Unreadable unreadable,
                      v1::BackUpResponse response, Reply<v1::BackUpResponse> reply) {
  response.mutable_file()->set_name(file.name);
  response.mutable_file()->set_size_bytes(file.size);
  ABSL_RETURN_IF_ERROR(Send(reply, response));
  response.Clear();
  const auto send_block = [&](uint64_t offset, std::string_view bytes) {
    response.set_offset(offset);
    response.set_data(bytes);
    return Send(reply, response);
  };
  return file.contents ? send_block(0, *file.contents)
                       : ReadBlocks(store / file.name, file.size, send_block, unreadable);
}

absl::StatusOr<v1::CheckStoreResponse> Check(const Context& context) {
  return CheckStoreAndRemember(context.database, context.writer,
                               [&] { return context.caller.Gone(); });
}

}  // namespace

absl::StatusOr<v1::DeleteRunResponse> DeleteRun(Context& context,
                                                const v1::DeleteRunRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t bytes,
                        context.parts.housekeeper.Delete(request.run(), request.force()));
  v1::DeleteRunResponse response;
  response.set_size_bytes(bytes);
  return response;
}

absl::Status BackUp(Context& context, const v1::BackUpRequest&, Reply<v1::BackUpResponse> reply) {
  return context.parts.housekeeper.Undisturbed([&]() -> absl::Status {
    const std::string& store = context.database.folder();
    // The check comes before the copy, so that the copy has its marks.
    v1::BackUpResponse first;
    ABSL_ASSIGN_OR_RETURN(*first.mutable_check(), Check(context));
    // What cannot be read is left out only of a backup that is reported as damaged.
    const Unreadable unreadable =
        first.check().damage().empty() ? Unreadable::kIsAnError : Unreadable::kIsPassedOver;
    const auto send = [&](const Database::File& file) {
      return SendFile(store, file, unreadable, std::exchange(first, {}), reply);
    };
    // The database goes first. Chunks are in their files before it names them, and stay there.
    ABSL_RETURN_IF_ERROR(context.database.ForEachFile(send));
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
  });
}

absl::StatusOr<v1::CheckStoreResponse> CheckStore(Context& context, const v1::CheckStoreRequest&) {
  v1::CheckStoreResponse response;
  ABSL_RETURN_IF_ERROR(context.parts.housekeeper.Undisturbed([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(response, Check(context));
    return absl::OkStatus();
  }));
  return response;
}

}  // namespace probe::shard
