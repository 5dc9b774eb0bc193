/* The part of libprobe_transport's C interface that needs no client: kernels, private files and the
 * monitor's config. Any thread may call these, and none throws. */
#pragma once

#include "client/transport/probe_transport.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As probe_snapshot's, but min > max while there is no finite element. */
PROBE_API void probe_measure(const probe_view* view, probe_statistics* statistics);

/* See common/base/counts.h. `bins` gets the update's counts, and then the ratio's. */
PROBE_API int64_t probe_count_smaller(const float* x, int64_t count, float limit);
PROBE_API int64_t probe_sign_agreement(const float* a, const float* b, int64_t count);
PROBE_API void probe_count_adam(const float* m, const float* v, int64_t count, float m_scale,
                                float v_scale, float epsilon, uint64_t* bins);

PROBE_API uint32_t probe_crc32c(const char* bytes, size_t size);

/* The functions below return 0 on failure. `*text` is then the message, and else the result. It is
 * valid until the thread next calls one of them. */

/* See common/base/files.h. Folders above the file are made too. */
PROBE_API int probe_make_folder(const char* path, const char** text);
PROBE_API int probe_write_file(const char* path, const char* bytes, size_t size, int append,
                               const char** text);

/* See msprobe/dump/job_files.h. `environment` is a probe.v1.Environment in JSON. The first gives
 * the folder that it moved earlier jobs to, which is empty if it moved nothing. */
PROBE_API int probe_set_aside_earlier_jobs(const char* root, const char* folder_name, int by_step,
                                           const char* environment, const char** text);
PROBE_API int probe_mark_job_folder(const char* folder, const char* environment, const char** text);

/* See msprobe/dump/sign_files.h. `signs` is row-major. */
PROBE_API int probe_write_signs(const char* folder, const char* parameter, size_t parameter_size,
                                const probe_view* signs, const char** text);

/* See common/config/config_text.h. */
PROBE_API int probe_read_config_text(const char* path, const char** text);

/* See common/config/monitor_config.h. */
PROBE_API int probe_read_monitor_config(const char* bytes, size_t size, const char* origin,
                                        const char** text);

#ifdef __cplusplus
}
#endif
