// Khumbu's C interface. This file is generated from crates/capi/src.
//
// A function that returns a status gives KHUMBU_OK or an error's code, and khumbu_error() has the cause.
// Strings are UTF-8, and are copied. A program belongs to the thread that made it. What is marked
// "Collective" must be called by all its ranks. Ops and buffers are declared before it first runs.

#ifndef KHUMBU_H
#define KHUMBU_H

#include <stddef.h>

// The call succeeded.
#define KHUMBU_OK 0

// Something failed while running, or a check found mistakes.
#define KHUMBU_FAILED 1

// A declaration, a file, an option or an argument is wrong.
#define KHUMBU_BAD_INPUT 2

// The type of a buffer of `double`. Floats are compared within a tolerance.
#define KHUMBU_DOUBLE -1

// The type of a buffer of `float`.
#define KHUMBU_FLOAT -2

// The type of a buffer of pairs of `double`.
#define KHUMBU_COMPLEX_DOUBLE -3

// The type of a buffer of pairs of `float`.
#define KHUMBU_COMPLEX_FLOAT -4

// The type of a buffer of IEEE half precision, as `_Float16` and CUDA's `__half` are.
#define KHUMBU_HALF -5

// The type of a buffer of bfloat16.
#define KHUMBU_BFLOAT16 -6

// The type of a buffer of `long double`.
#define KHUMBU_LONG_DOUBLE -7

// The type of a buffer of IEEE quadruple precision, as `_Float128` and Fortran's `real128` are.
#define KHUMBU_QUAD -8

// The type of a buffer of pairs of `long double`.
#define KHUMBU_COMPLEX_LONG_DOUBLE -9

// The type of a buffer of pairs of quadruple precision.
#define KHUMBU_COMPLEX_QUAD -10

// The device that runs ops on the CPU.
#define KHUMBU_HOST 0

// The GPU of the calling thread's CUDA context; call `cudaSetDevice` first.
#define KHUMBU_CUDA 1

// One step of an application.
typedef struct khumbu_program khumbu_program;

// For the Fortran module: where the elements of an array are.
typedef struct khumbu_fortran_memory {
  // The first element.
  void *data;
  // The size of an element.
  ptrdiff_t bytes;
  // As for `khumbu_strided_buffer`.
  ptrdiff_t strides[8];
} khumbu_fortran_memory;

// All that tuning needs of the other ranks. khumbu_mpi.h fills it in for an MPI communicator.
// Each function gets `context`, and those with a result return 0 on success.
typedef struct khumbu_ranks {
  // What the functions get.
  void *context;
  // This rank, from 0.
  int rank;
  // How many there are.
  int size;
  // Returns once all have called it.
  int (*barrier)(void *context);
  // Gives all the root's bytes.
  int (*broadcast)(void *context, void *data, int bytes, int root);
  // Replaces each rank's value by the greatest.
  int (*maximum)(void *context, double *value);
  // Puts each rank's bytes into rank 0's `all`, in order.
  int (*gather)(void *context, const void *own, int bytes, void *all);
  // Ends all ranks.
  void (*abort)(void *context);
  // Is called last, if it is not null.
  void (*release)(void *context);
} khumbu_ranks;

// An op's code, which returns 0 on success. `tag` is its channel's, or -1.
//
// Under CUDA, a device op must only enqueue on `stream`, a `cudaStream_t`. On the host device it
// does its work at once, and only after `khumbu_allow_threads` on another thread than the caller's.
typedef int (*khumbu_callback)(void *user, void *stream, int tag);

// The iterations that one call of a loop's body does: each index, in the order of `over`, runs from its
// `from` up to but not including its `to`. A box is never empty. An index that the loop lacks runs from 0 to 1.
typedef struct khumbu_box {
  // The first value of each index.
  ptrdiff_t from[3];
  // One past the last value of each.
  ptrdiff_t to[3];
} khumbu_box;

// A loop's body, which is otherwise as a device op's `khumbu_callback`. On the host device its calls never overlap
// each other. On a GPU, the kernels that it enqueues for two boxes, such as a core and a rim, can run side by side.
typedef int (*khumbu_loop_callback)(void *user, void *stream, const khumbu_box *iterations);

// Moves a request along, as `MPI_Test` does, and sets `*done`. If `block` is not 0 it waits instead, as
// `MPI_Wait` does. It returns 0 on success, and may be called again once the request is done.
typedef int (*khumbu_completion)(void *user, int block, int *done);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Lets `khumbu_launch` issue a step while those before it still run, and has the steps tuned for that. Whatever the
// callbacks share must then be in a buffer, or be ordered by "after". All ranks must declare it.
int khumbu_run_ahead(khumbu_program *program);

// As `khumbu_run_ahead`, and on the host device up to `steps` launched steps may also be held back, so that their loops
// run together, tile by tile. A tuning decides how many. All other ops still run once in each step, and in order.
int khumbu_run_ahead_by(khumbu_program *program, size_t steps);

// In a callback, on its own thread: how many steps were run or launched before the callback's own. Elsewhere it is -1.
// It stands still during `khumbu_tune` and `khumbu_check`.
long long khumbu_step_number(void);

// Makes two buffers of one shape exchange their memory after each step, the original one too. Callbacks must then
// get that memory from `khumbu_address`. Several swaps take place in the order of their declaration.
int khumbu_swap_each_step(khumbu_program *program, const char *a, const char *b);

// The memory that a buffer has now, or null after an error. In a callback, that is in the callback's own step: ask on
// its own thread, before any parallel region. Elsewhere it is an error if steps have been launched and not finished.
void *khumbu_address(khumbu_program *program, const char *buffer);

// Collective: issues one step of a program that runs ahead, and returns without waiting for it. Some of its ops may
// run only during the next call, and an op's failure may be returned only then. Leave the buffers alone until
// `khumbu_finish`.
int khumbu_launch(khumbu_program *program);

// Collective: returns once all steps that were launched are done.
int khumbu_finish(khumbu_program *program);

// The cause of this thread's latest error. It is good until the next one.
const char *khumbu_error(void);

// Gives the cause of a failure, in a callback: `return khumbu_fail("the mesh is tangled");`
int khumbu_fail(const char *cause);

// How many threads the calling op may use, as in `#pragma omp parallel for num_threads(khumbu_threads())`.
// Device ops on streams that run side by side share the rank's threads. Any other caller gets them all.
int khumbu_threads(void);

// The index of the calling device op's stream, from 0, on either device. Ops with the same index never run at the same
// time, so it can pick scratch memory or a library's handle. Any other caller gets 0.
int khumbu_stream_index(void);

// Declares memory of yours as a row-major buffer of 0 to 8 dimensions. `element` is one of the float
// types, or else the `sizeof` of what is compared bit for bit. Under CUDA the memory may be of any kind, but not
// another GPU's, or the host's copy of an array that OpenACC or OpenMP keeps on the GPU.
int khumbu_buffer(khumbu_program *program, const char *name, void *data, int element, size_t dimensions, const size_t *shape);

// As `khumbu_buffer`, for any order of the dimensions in memory, and for rows with padding. `strides` has the bytes
// from an element to the next in each dimension. What lies between the elements is never compared or changed, and may
// hold no other buffer. Regions and messages keep to your order of the indices.
int khumbu_strided_buffer(khumbu_program *program,
                          const char *name,
                          void *data,
                          int element,
                          size_t dimensions,
                          const size_t *shape,
                          const ptrdiff_t *strides);

// As `khumbu_buffer`, but column-major, with each dimension's first index in `lower`.
int khumbu_fortran_array(khumbu_program *program,
                         const char *name,
                         void *data,
                         int element,
                         size_t dimensions,
                         const size_t *shape,
                         const ptrdiff_t *lower);

// The same, with strides as for `khumbu_strided_buffer` unless that pointer is null.
int khumbu_fortran_section(khumbu_program *program,
                           const char *name,
                           void *data,
                           int element,
                           size_t dimensions,
                           const size_t *shape,
                           const ptrdiff_t *lower,
                           const ptrdiff_t *strides);

// For the Fortran module: the memory of an array of `rank` dimensions. `array` and `probe` are C descriptors.
// `probe` is of a contiguous array of 2 by 2 elements of an odd size.
struct khumbu_fortran_memory khumbu_fortran_memory_of(const void *array, int rank, const void *probe);

// Describes a member of the structs in a buffer: `count` values of the type `element`, as for `khumbu_buffer`, from
// byte `offset` on. Once a buffer has fields, only they are compared, and all other bytes count as padding.
int khumbu_field(khumbu_program *program, const char *buffer, const char *name, size_t offset, int element, size_t count);

// Collective: makes an empty program in `*program`, on `KHUMBU_HOST` or `KHUMBU_CUDA`. It takes over
// `ranks`, which `khumbu_mpi` gives. If that is null, there is one rank.
int khumbu_create(khumbu_program **program, const char *name, const khumbu_ranks *ranks, int device);

// Frees a program, or does nothing if it is null. A tuning in a time loop saves its trials so far.
int khumbu_destroy(khumbu_program *program);

// Adds an op that is queued on a stream. Its edges follow, in the order of declaration, from clauses such
// as `reads u[0:3], f; writes v[1, 1:-1]; accumulates norm; after fill; uses block`. With the clause
// "replayable" it promises the same work whenever its buffers and parameters are the same, which a CUDA graph may replay.
int khumbu_device(khumbu_program *program, const char *name, const char *clauses, khumbu_callback callback, void *user);

// Adds an op that is done when it returns. If it blocks on other ranks, it has the clause
// "collective", or, for a send, "channel NAME".
int khumbu_host(khumbu_program *program, const char *name, const char *clauses, khumbu_callback callback, void *user);

// Adds an op that starts sends or receives. It has the clause "channel NAME", or "collective" if it starts a
// nonblocking collective. It holds its buffers until its wait.
int khumbu_post(khumbu_program *program, const char *name, const char *clauses, khumbu_callback callback, void *user);

// Adds the op that completes one post or several. It has the clause "for POST" or "for POST, POST".
// It may also unpack what has come, with "reads" and "writes" of its own.
int khumbu_wait(khumbu_program *program, const char *name, const char *clauses, khumbu_callback callback, void *user);

// Opens a choice. Each op or compound up to `khumbu_end` is an alternative; the first is the baseline's.
int khumbu_begin_choice(khumbu_program *program, const char *name, const char *clauses);

// Opens a group of ops, whose names and channels get the prefix "NAME/".
int khumbu_begin_compound(khumbu_program *program, const char *name, const char *clauses);

// Closes the latest choice or compound.
int khumbu_end(khumbu_program *program);

// Adds a parameter, whose first value is the baseline's. `*chosen` is set to the schedule's value,
// now and whenever that changes, so it must outlive the program.
int khumbu_parameter(khumbu_program *program, const char *name, size_t count, const int *values, int *chosen);

// As `khumbu_parameter`, for integers of 64 bits.
int khumbu_parameter64(khumbu_program *program, const char *name, size_t count, const long long *values, long long *chosen);

// Adds a condition on the parameters that every schedule must meet, such as "x * y <= 1024".
// The first values must meet it.
int khumbu_constraint(khumbu_program *program, const char *expression);

// Says that all values of a choice or a parameter give the same result, so that
// `khumbu_tune_online` may vary it.
int khumbu_equivalent(khumbu_program *program, const char *name);

// Marks a buffer that must match the baseline's; if none is marked, all that are written must. If a step
// writes all of it without reading it, a non-zero `rewritten` has it poisoned before each check.
int khumbu_output(khumbu_program *program, const char *name, int rewritten);

// Sets the schedule to beat: all ops in order, each with its stream if not 0, as in "top@1, bulk, sum".
// On a GPU, "top@1, bulk, sum; high_priority 1" also gives stream 1 high priority.
// Without one it is the order of declaration, on one stream.
int khumbu_baseline(khumbu_program *program, const char *order);

// Registers the step as your code has it today. It does one whole step on the program's buffers, and gets a
// null stream and the tag -1. It gives the result that schedules must match and the time that they must beat,
// and `khumbu_step` calls it for as long as no schedule has been shown to be faster.
int khumbu_original(khumbu_program *program, khumbu_callback callback, void *user);

// Sets untimed code that resets state outside the buffers. Tuning restores the buffers itself.
int khumbu_on_reset(khumbu_program *program, khumbu_callback callback, void *user);

// Sets an untimed check of the result of one step from the reset state.
int khumbu_verify(khumbu_program *program, khumbu_callback callback, void *user);

// Makes tuning reset the program after at most this many steps, for a step that updates in place.
int khumbu_longest_batch(khumbu_program *program, size_t steps);

// Lets the host device run device ops on threads of its own, and side by side. They must then be safe to run at the
// same time, and need nothing of the calling thread but its floating-point mode. Under CUDA it does nothing.
int khumbu_allow_threads(khumbu_program *program);

// Makes the program use a `cudaStream_t` of yours, which must outlive it, before it makes its own.
int khumbu_adopt_stream(khumbu_program *program, void *stream);

// Adds a loop: a device op whose body can do any box of its iterations, which are independent apart from what they
// accumulate. Tuning may split it around messages, and run it tile by tile with its neighbours. Its regions say what
// one iteration reaches: `over j in 1:513, i in 1:511; reads u[j-1:j+2, i-1:i+2]; writes v[j, i]; accumulates change`.
int khumbu_loop(khumbu_program *program, const char *name, const char *clauses, khumbu_loop_callback callback, void *user);

// As `khumbu_loop`, but `over` gives the last value of each index. A box still ends one past that.
int khumbu_fortran_loop(khumbu_program *program,
                        const char *name,
                        const char *clauses,
                        khumbu_loop_callback callback,
                        void *user);

// Adds a map, for regions such as `p[columns(i)]`, as compressed rows: iteration `first + r` touches the elements that
// `indices` lists from `offsets[r]` up to `offsets[r + 1]`. There are `rows + 1` offsets; if that pointer is null, the
// indices are a table with rows of one length. There are `count` indices. Both lists hold integers of `size` bytes, and are copied.
// Rows and offsets count from `first`, which is 0, or 1 in Fortran.
int khumbu_map(khumbu_program *program,
               const char *name,
               size_t rows,
               const void *offsets,
               size_t count,
               const void *indices,
               size_t size,
               int first);

// In the callback of a post: leaves a request to Khumbu, which tests it in polls and completes it in the
// post's wait, running queued ops only until it is done. khumbu_mpi.h has this for an `MPI_Request`.
int khumbu_hand_over(khumbu_completion complete, void *user);

// Adds a host op that lets transfers make progress, for the search to place, as many MPI libraries move
// no data between calls. It tests the requests that were handed over, and then calls the callback, unless
// that is null. The callback may test your other requests, and must not block.
int khumbu_poll(khumbu_program *program, const char *name, const char *clauses, khumbu_callback callback, void *user);

// In the callback of a host op with the clause "may_end": ends the step on all ranks once the callback
// returns. Ops that were declared later do not run, except to finish messages that have been started.
// The original step calls it too, wherever it returns early.
int khumbu_end_step(void);

// Returns 1 if any rank called `khumbu_end_step` in the latest step, and else 0.
int khumbu_ended_early(khumbu_program *program);

// Sets an option of later tunings: streams, trials, time, seed, solver, strategy, goal, race_rounds,
// baseline (a file), from, out or resume (a run folder), tolerance, timeout, or about.KEY.
int khumbu_set(khumbu_program *program, const char *key, const char *value);

// Collective: tunes now, loads the winner, and leaves the buffers as they were.
int khumbu_tune(khumbu_program *program);

// Collective: makes up to `steps` calls of `khumbu_step` try candidates, and later ones use the winner.
// No host op is repeated. With the option "out", the next job starts from this one's result.
int khumbu_tune_online(khumbu_program *program, size_t steps);

// Ends the tuning on all ranks after the step in hand, with its trials saved and its best so far loaded. Later
// tunings of the program end at once. Any one rank may call it, from any thread or from a signal handler.
int khumbu_stop(khumbu_program *program);

// Collective: loads a run folder's best schedule, or a schedule's file such as best.json.
int khumbu_load(khumbu_program *program, const char *path);

// Collective: looks for missing dependencies and undeclared writes. If there are any, it fails, and
// the error has a line for each. The buffers end as they were.
int khumbu_check(khumbu_program *program);

// Collective: runs one step, and returns when all its ops are done. Until a tuning or a load, it runs
// the original, or the baseline if there is none. If an op that communicates fails, all ranks are aborted.
int khumbu_step(khumbu_program *program);

// Makes the next step start after the work that is now on a `cudaStream_t`. It is collective if the
// program has not run yet.
int khumbu_start_after(khumbu_program *program, void *stream);

// Tells the program, between steps, that two buffers have exchanged their memory.
int khumbu_swap(khumbu_program *program, const char *a, const char *b);

// Tells the program, between steps, that a buffer is now other memory of the same shape.
int khumbu_rebind(khumbu_program *program, const char *name, void *data);

// Returns 0 while steps still try candidates, and else 1.
int khumbu_is_settled(khumbu_program *program);

// The result of the latest tuning in a sentence or two, good until the next call of this. It is empty
// before one has ended, and on ranks other than 0.
const char *khumbu_verdict(khumbu_program *program);

// Sets `*value` to a figure of the latest tuning: best_seconds, baseline_seconds, speedup, trials or
// break_even (a step). It is NaN where the tuning has none, and wherever the verdict is empty.
int khumbu_figure(khumbu_program *program, const char *name, double *value);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* KHUMBU_H */
