/* The whole interface of libprobe_transport: config, queue, gRPC and TLS behind plain C, so that it
 * can sit beside any build of torch. Enumerations that are not defined here carry the numbers of
 * proto/probe/v1/record.proto, which also documents the fields.
 *
 * Every function but probe_client_destroy may be called from any thread, and none throws. Problems
 * after creation are reported on standard error. Once connected, a client must not be used in a
 * forked child. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PROBE_API __attribute__((visibility("default")))

typedef struct probe_client probe_client;

/* Reads the config file (NULL: none) and checks the certificates. `overrides` is a JSON object of
 * top-level keys that win over the file's. Returns NULL, with one line in `error`, if either is
 * bad. */
PROBE_API probe_client* probe_client_create(const char* config_path, const char* overrides,
                                            char* error, size_t error_size);

/* Whether the config asks for this rank; for this step. */
PROBE_API int probe_client_selects_rank(const probe_client* client, int64_t rank);
PROBE_API int probe_client_selects_step(const probe_client* client, int64_t step);
/* The lowest rank that it asks for. */
PROBE_API int64_t probe_client_lowest_rank(const probe_client* client);

typedef struct probe_label {
  uint32_t name, index;
} probe_label;

typedef enum probe_task {
  PROBE_STATISTICS,
  PROBE_TENSORS,
  PROBE_STRUCTURE,
  PROBE_FREE_BENCHMARK,
  PROBE_GRAD_PROBE
} probe_task;
typedef enum probe_level { PROBE_L0, PROBE_L1, PROBE_L2, PROBE_MIX, PROBE_DEBUG } probe_level;

typedef struct probe_scope_end {
  probe_label label;
  uint8_t module, backward;
} probe_scope_end;

/* The config, as far as it decides what is captured. See common/config/client_config.h. */
typedef struct probe_settings {
  probe_task task;
  probe_level level;
  uint8_t to_folder, follows_dataloader, checksums;
  uint8_t forward, backward, inputs, outputs;
  double budget;
  int64_t queue_bytes, recorder_bytes;
  int64_t overflow_limit;
  uint64_t first_step;
  uint64_t first_steps; /* 0: all. */
  uint64_t last_step;   /* The greatest that the config chooses. */
  uint8_t raises_on_fail, reruns;
  double verdict_wait_seconds;
  probe_scope_end scope[2];       /* Without a scope, their names are 0. */
  const char* const* list;        /* Ends with NULL. */
  const char* const* tensor_list; /* Likewise. */
  const char* tool_section;       /* JSON for the last two tasks; otherwise empty. */
  const char* dump_path;          /* Absolute, if anything is to be written there. */
} probe_settings;

/* Valid as long as the client is. */
PROBE_API const probe_settings* probe_client_settings(const probe_client* client);

/* Writes a Launch in protobuf's JSON form, for which 256 bytes are enough. See launch.h. */
PROBE_API void probe_describe_launch(const char* unique, char* json, size_t json_size);

/* Starts writing the folder, or sending, and then keeps trying however long the server is away.
 * Does not wait. `default_run`
 * is used if the config names no run; `environment` is an Environment in protobuf's JSON form.
 * If that has no launch, it gets probe_describe_launch's. Returns 0, with one line in `error`, if
 * they are invalid. Later calls do nothing. */
PROBE_API int probe_client_connect(probe_client* client, const char* default_run, uint32_t rank,
                                   const char* environment, char* error, size_t error_size);

enum { PROBE_DRAINED = 1, PROBE_DRAINING = 0, PROBE_GAVE_UP = -1 };

/* Waits up to `seconds` for the server to acknowledge all that was submitted. PROBE_GAVE_UP: it has
 * been silent for the config's exit_wait_seconds (see also probe_note_signal). With `goodbye`, ends
 * the stream first: whatever is submitted afterwards is ignored. */
PROBE_API int probe_client_drain(probe_client* client, double seconds, int goodbye);

/* After probe_client_drain, waits up to `seconds` until the server has judged all that it has of
 * this rank, and has told of each failure. PROBE_GAVE_UP: no verdicts can come, or the process has
 * been asked to end. */
PROBE_API int probe_client_await_verdicts(probe_client* client, double seconds);

/* The kinds of failure that the server has told of, on any rank, from 0 in the order of telling.
 * Each is a JSON object that is valid as long as the client is. NULL after the last. */
PROBE_API const char* probe_client_failure(const probe_client* client, size_t index);

/* Has the folder's files written once all that was submitted is in them; with `even_if_empty`,
 * those of `step` too. probe_client_drain waits for that. Does nothing if calls go to a server. */
PROBE_API void probe_client_write_files(probe_client* client, uint64_t step, int even_if_empty);

enum { PROBE_AS_CONFIGURED = 0, PROBE_OFF = 1, PROBE_ON = 2 };

/* What the server wants of the next step, and what sending has cost. */
typedef struct probe_orders {
  int32_t mode;
  uint8_t full_step, send_recorder;
  double budget; /* 0: the config's. */
  uint32_t failed_count;
  uint32_t failed_ops[16]; /* Names of operators that were newly found wrong. */
  double sender_seconds;   /* Processor time, in all. */
  double queue_fill;       /* The share of the queue that waits for the server. */
} probe_orders;

/* Call it once a step: what is to be done once is given once. */
PROBE_API void probe_client_orders(probe_client* client, probe_orders* orders);

typedef struct probe_coverage {
  double budget, overhead;
  uint64_t steps, watched_steps, calls, sent_calls, combinations, sent_combinations, sent_steps;
} probe_coverage;

/* Never blocks. */
PROBE_API void probe_report_coverage(probe_client* client, const probe_coverage* coverage);

/* Queues what the flight recorder holds, gives the reason (or NULL) on standard error, and calls
 * `on_call` with the step of each call that it queued. Never waits for the server. */
PROBE_API void probe_send_recorder(probe_client* client, const char* reason,
                                   void (*on_call)(uint64_t step));

/* These three say what the process has met of its config. The rest is its Shortfall, which is sent
 * before the goodbye. They never block. */
PROBE_API void probe_note_step(probe_client* client, uint64_t step);
typedef enum probe_filter {
  PROBE_LIST_FILTER,
  PROBE_TENSOR_LIST_FILTER,
  PROBE_SCOPE_FILTER
} probe_filter;
/* `entry` is a position in that filter. A backward record is named during its forward call, so a
 * match with `backward` counts only after probe_note_backward. */
PROBE_API void probe_note_match(probe_client* client, probe_filter filter, size_t entry,
                                int backward);
PROBE_API void probe_note_backward(probe_client* client);

/* Gives the shortfall on standard error, once. probe_client_close does this if it is connected. */
PROBE_API void probe_report_shortfall(probe_client* client);

/* Ends the stream: whatever is submitted afterwards is ignored. The goodbye tells the server that
 * the process has submitted or counted all of its calls. Only the first ending counts. */
PROBE_API void probe_client_end_stream(probe_client* client, int goodbye);

/* For a process that may be about to die: waits up to `seconds` until all that was submitted is
 * either acknowledged or in the spool. The spool is used once the server is away, or has had
 * `server_seconds`. The client goes on working afterwards. */
PROBE_API void probe_client_save(probe_client* client, double server_seconds, double seconds);

/* Says that the process has had a SIGTERM or, with `interrupt`, a SIGINT. For the next minute, its
 * clients wait no more than 5 s for a silent server or disk. After a SIGINT they do not wait at a
 * full queue at all, until probe_resume_waiting. A signal handler may call this. */
PROBE_API void probe_note_signal(int interrupt);
PROBE_API void probe_resume_waiting(void);
/* How many SIGINTs have been noted. */
PROBE_API uint64_t probe_interrupts(void);

/* Stops the threads and reports what was lost. The client stays safe to call. */
PROBE_API void probe_client_close(probe_client* client);

PROBE_API void probe_client_destroy(probe_client* client);

/* The id of a Name or a Frame. Equal text gives the same id; frames are not compared. Text of over
 * 4,096 bytes is shortened, in a way that keeps different texts different. */
PROBE_API uint32_t probe_intern(probe_client* client, const char* text, size_t size);

/* The text behind an id, which stays valid as long as the client does. */
PROBE_API const char* probe_text(const probe_client* client, uint32_t id);

typedef struct probe_frame {
  uint32_t caller, file, function, line, source, library;
} probe_frame;

PROBE_API uint32_t probe_add_frame(probe_client* client, const probe_frame* frame);

/* A tensor in host memory. `data` is its first element. */
typedef struct probe_view {
  const void* data;
  int32_t dtype;
  uint32_t dims;
  const int64_t* shape;
  const int64_t* strides;
  int32_t packed; /* Its content is to be just its elements, row-major. */
} probe_view;

typedef struct probe_statistics {
  double min, max, sum, sum_of_squares;
  uint64_t nan_count, positive_infinity_count, negative_infinity_count;
} probe_statistics;

/* Content is cut into chunks of this size. A tensor can be taken in pieces that begin at multiples
 * of it, if no piece is shorter than one chunk; its reference is then theirs, one after another. */
enum { PROBE_CHUNK_BYTES = 256 << 10 };

/* The size of the reference that stands for `content_size` bytes in a call. */
PROBE_API size_t probe_reference_size(int64_t content_size);

/* Adds the view's elements to `statistics`, whose min is above its max until one is finite.
 * Unless `reference` is NULL, also queues a copy of those bytes that the server has not had yet,
 * and writes their reference. While the queue is full this blocks, until the server has been silent
 * for the config's block_seconds; it then returns 0. With `held`, the copy goes to the flight
 * recorder, and so must its call; that never blocks. */
PROBE_API int probe_snapshot(probe_client* client, const probe_view* view, int held,
                             probe_statistics* statistics, char* reference);

/* See v1::Tensor.checksum. `earlier` is the checksum of the elements before these, or 0. */
PROBE_API uint32_t probe_checksum(const probe_view* view, uint32_t earlier);

/* Whether `view` still holds the bytes that `reference` stands for. */
PROBE_API int probe_unchanged(const probe_view* view, const char* reference);

enum {
  PROBE_TENSOR_CONJUGATE = 1,
  PROBE_TENSOR_NEGATIVE = 2,
  PROBE_TENSOR_REQUIRES_GRAD = 4,
  PROBE_TENSOR_WRAPPED_NUMBER = 8,
  PROBE_TENSOR_PACKED = 16,
  PROBE_TENSOR_HAS_STATISTICS = 32,
  PROBE_TENSOR_HAS_CONTENT = 64,
  PROBE_TENSOR_HAS_CHECKSUM = 128,
  PROBE_TENSOR_WEIGHT = 256,
  PROBE_TENSOR_REARRANGED = 512
};

typedef struct probe_tensor {
  probe_statistics statistics;
  int64_t storage_offset;
  int64_t content_size;
  int32_t dtype;
  uint32_t flags, storage, device, unreadable, type, other_dtype, name, part, sharding;
  uint32_t checksum, dims;
  uint32_t geometry;  /* Where its shape, then its strides, begin in probe_call.integers. */
  uint32_t reference; /* Where its content's reference begins in probe_call.bytes. */
  uint32_t margins;   /* Likewise its lower margin, then its upper one. */
  uint32_t margin_below_size, margin_above_size;
} probe_tensor;

typedef enum probe_value_kind {
  PROBE_NONE,
  PROBE_TENSOR,
  PROBE_INTEGER,
  PROBE_REAL,
  PROBE_BOOLEAN,
  PROBE_COMPLEX,
  PROBE_TEXT,
  PROBE_LIST, /* `integer` items follow. */
  PROBE_DTYPE,
  PROBE_DEVICE,
  PROBE_LAYOUT,
  PROBE_MEMORY_FORMAT,
  PROBE_OPAQUE,
  PROBE_DICT, /* `integer` named items follow, as they do the next two. */
  PROBE_NAMED_TUPLE,
  PROBE_DESCRIBED
} probe_value_kind;

typedef struct probe_value {
  int32_t kind;
  uint32_t name;   /* Of an argument or a field. */
  int64_t integer; /* Whatever is a whole number: a tensor's position, a name's id... */
  double real, imaginary;
} probe_value;

typedef struct probe_write {
  uint32_t before, after, declared;
} probe_write;

typedef struct probe_collective {
  uint32_t group; /* 0: the call does not communicate. */
  uint32_t ranks, sequence;
  int32_t peer; /* -1: none. */
} probe_collective;

typedef struct probe_alteration {
  uint64_t producer_sequence; /* 0: there is none. */
  probe_label producer;
  uint32_t tensor;
  uint8_t shared, zeroed, saved;
} probe_alteration;

typedef struct probe_recomputation {
  uint64_t original_sequence; /* 0: there is none. */
  probe_statistics original;
  uint8_t same_inputs;
} probe_recomputation;

typedef struct probe_part {
  int32_t kind;
  uint32_t name, earlier;
  /* Where in probe_call.part_values its arguments begin, its results begin, and they end. */
  uint32_t begin, results_begin, end;
} probe_part;

typedef struct probe_precision {
  uint8_t matmul, convolution, rnn, float16_reduction, bfloat16_reduction, float16_accumulation,
      autocast, default_dtype, deterministic;
} probe_precision;

enum {
  PROBE_CALL_RAISED = 1,
  PROBE_CALL_GRADIENT = 2,
  PROBE_CALL_OMITS_ARGUMENTS = 4,
  PROBE_CALL_OMITS_RESULTS = 8,
  PROBE_CALL_LEFT_OUT = 16,
  PROBE_CALL_CLIPPING = 32,
  PROBE_CALL_HELD = 64 /* It goes to the flight recorder. */
};

typedef struct probe_call {
  uint64_t sequence, step;
  int32_t kind, phase;
  probe_label op, api, module, outer;
  uint32_t node, frame, flags;
  probe_collective collective;
  probe_alteration alteration;
  probe_recomputation recomputation;
  probe_precision precision;
  /* Where in `values` the parameters begin, after the arguments, and where the results do. */
  uint32_t parameters_begin, results_begin;
  uint32_t tensor_count, value_count, integer_count, write_count, byte_count;
  uint32_t part_count, part_value_count;
  const probe_tensor* tensors;
  const probe_value* values;
  const int64_t* integers;
  const probe_write* writes;
  const probe_part* parts;
  const probe_value* part_values;
  const char* bytes;
} probe_call;

/* Queues a copy of `call`, or counts it as lost. Blocks as probe_snapshot does. */
PROBE_API void probe_submit(probe_client* client, const probe_call* call);

/* Queues the flight recorder's copies of the call's tensors, so that it can be submitted without
 * PROBE_CALL_HELD. Returns 0, and queues nothing, if some have gone. Never blocks. */
PROBE_API int probe_release_tensors(probe_client* client, const probe_call* call);

/* One line on standard error, with the rank. */
PROBE_API void probe_report(probe_client* client, const char* line);

enum {
  PROBE_GAP_QUEUE_FULL = 1,
  PROBE_GAP_CAPTURE_ERROR = 2,
  PROBE_GAP_GRAPH_RECORDING = 3,
  PROBE_GAP_COMPILED_KERNEL = 4
};

/* Counts one call that will not be submitted. Never blocks. `detail` (or NULL) is shown once. */
PROBE_API void probe_gap(probe_client* client, int32_t reason, uint64_t step, const char* detail);

/* The same for a call of any kind. */
PROBE_API void probe_gap_of_kind(probe_client* client, int32_t reason, int32_t kind, uint64_t step,
                                 const char* detail);

#ifdef __cplusplus
}
#endif
