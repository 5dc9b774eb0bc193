// Reads a whole run back as the streams that would upload it.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "probe/v1/ingest.pb.h"
#include "server/store/reader.h"

namespace probe {

// Passes on messages of about 2 MiB, until `take` returns false. Of a rank that is still uploading
// it gives what has come by the time that its turn ends. Chunks that the store lacks are left out.
absl::Status ExportStreams(const StoreReader& reader, const stored::Run& run,
                           absl::FunctionRef<bool(const v1::UploadRequest&)> take);

// Likewise, of one attempt.
absl::Status ExportAttempt(const StoreReader& reader, const AttemptKey& key,
                           absl::FunctionRef<bool(const v1::UploadRequest&)> take);

}  // namespace probe
