// Khumbu's streams and the default stream, on the stand-in driver. That runs work only when something waits for it,
// so a missing wait always gives stale data.
#include <cuda_runtime_api.h>
#include <khumbu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\nlatest error: %s\n", __LINE__, #condition, khumbu_error()), exit(1)))
#define OK(call) EXPECT((call) == 0)
#define OP(name) static int name(void *user, void *stream, int tag)

long stand_in_races(void);

static const size_t length = 64;
static unsigned char *on_gpu, *pinned;
static int verified, stale;

// `user` is the stream to use in place of the op's own.
OP(set_elsewhere) { return cudaMemsetAsync(pinned, 7, length, user); }
OP(fetch) { return cudaMemcpyAsync(pinned, on_gpu, length, cudaMemcpyDefault, stream); }
OP(set_on_gpu) { return cudaMemsetAsync(on_gpu, 1, length, stream); }
OP(reset) { return cudaMemsetAsync(on_gpu, 9, length, user); }
OP(verify) { return verified++, stale += pinned[0] != 9, 0; }

// It uses the default stream, but its own waits for that.
OP(set_and_join) {
    cudaEvent_t event = user;
    return cudaEventRecord(event, stream) || cudaStreamWaitEvent(0, event, 0) || cudaMemsetAsync(pinned, 7, length, 0) ||
           cudaEventRecord(event, 0) || cudaStreamWaitEvent(stream, event, 0);
}

static khumbu_program *with_output(const char *name) {
    khumbu_program *p;
    OK(cudaDeviceSynchronize());
    memset(pinned, 0, length);
    OK(khumbu_create(&p, name, NULL, KHUMBU_CUDA));
    OK(khumbu_buffer(p, "y", pinned, 1, 1, &length));
    OK(khumbu_set(p, "trials", "4"));
    OK(khumbu_set(p, "race_rounds", "0"));
    return p;
}

static int after_a_step(khumbu_program *p) {
    memset(pinned, 0, length);
    OK(khumbu_step(p));
    return pinned[0];
}

static void the_first_step_follows_the_initialisation(void) {
    khumbu_program *p = with_output("first");
    OK(cudaMemsetAsync(on_gpu, 5, length, 0));
    OK(khumbu_buffer(p, "x", on_gpu, 1, 1, &length));
    OK(khumbu_device(p, "fetch", "reads x; writes y", fetch, NULL));
    EXPECT(after_a_step(p) == 5);
    OK(cudaMemsetAsync(on_gpu, 6, length, 0));
    EXPECT(after_a_step(p) == 6);
    OK(khumbu_destroy(p));
}

static void a_step_follows_a_blocking_stream(void) {
    cudaStream_t blocking;
    OK(cudaStreamCreate(&blocking));
    khumbu_program *p = with_output("blocking");
    OK(khumbu_buffer(p, "x", on_gpu, 1, 1, &length));
    OK(khumbu_device(p, "fetch", "reads x; writes y", fetch, NULL));
    OK(cudaMemsetAsync(on_gpu, 4, length, blocking));
    EXPECT(after_a_step(p) == 4);
    OK(khumbu_destroy(p));
}

static void the_work_of_a_reset_is_awaited(cudaStream_t stream) {
    OK(cudaMemsetAsync(on_gpu, 0, length, 0));
    khumbu_program *p = with_output("reset");
    OK(khumbu_device(p, "fetch", "writes y", fetch, NULL));
    OK(khumbu_on_reset(p, reset, stream));
    OK(khumbu_verify(p, verify, NULL));
    verified = 0;
    OK(khumbu_tune(p));
    EXPECT(verified > 0 && stale == 0);
    OK(khumbu_destroy(p));
}

static void a_late_op_follows_the_stream_that_its_step_starts_after(cudaStream_t other) {
    khumbu_program *p = with_output("late");
    OK(khumbu_buffer(p, "x", on_gpu, 1, 1, &length));
    OK(khumbu_device(p, "set", "writes x", set_on_gpu, NULL));
    OK(khumbu_host(p, "watch", "reads y", verify, NULL));
    OK(khumbu_run_ahead(p));
    FILE *file = fopen("late.json", "w");
    fputs("{\"format\": 2, \"choices\": {\"late ops\": \"from watch\"},", file);
    fputs(" \"actions\": [{\"op\": \"watch\"}, {\"op\": \"set\", \"stream\": 0}]}", file);
    fclose(file);
    OK(khumbu_load(p, "late.json"));

    verified = 0;
    OK(cudaMemsetAsync(pinned, 9, length, other));
    OK(khumbu_start_after(p, other));
    OK(khumbu_step(p));
    EXPECT(verified == 1 && stale == 0);
    OK(khumbu_destroy(p));
}

static void an_op_may_join_another_stream_to_its_own(void) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    khumbu_program *p = with_output("joined");
    OK(khumbu_device(p, "set", "writes y", set_and_join, event));
    OK(khumbu_check(p));
    EXPECT(after_a_step(p) == 7);
    OK(khumbu_destroy(p));
}

static khumbu_program *with_stray(cudaStream_t elsewhere) {
    khumbu_program *p = with_output("stray");
    OK(khumbu_device(p, "set", "writes y", set_elsewhere, elsewhere));
    return p;
}

static void an_op_that_ignores_its_stream_is_named_and_then_awaited(cudaStream_t elsewhere) {
    const char *complaint = "op \"set\" ignores its stream";
    khumbu_program *p = with_stray(elsewhere);
    EXPECT(khumbu_check(p) == KHUMBU_FAILED && strstr(khumbu_error(), complaint));
    OK(khumbu_destroy(p));

    p = with_stray(elsewhere);
    OK(khumbu_tune(p));
    EXPECT(strstr(khumbu_verdict(p), complaint));
    EXPECT(after_a_step(p) == 7);
    OK(khumbu_destroy(p));

    p = with_stray(elsewhere);
    OK(khumbu_tune_online(p, 20));
    for (int step = 0; step < 30; step++) EXPECT(after_a_step(p) == 7);
    OK(khumbu_destroy(p));
}

int main(void) {
    cudaStream_t other;
    OK(cudaSetDevice(0));
    OK(cudaMalloc((void **)&on_gpu, length));
    OK(cudaMallocHost((void **)&pinned, length));
    OK(cudaStreamCreateWithPriority(&other, cudaStreamNonBlocking, 0));

    the_first_step_follows_the_initialisation();
    a_step_follows_a_blocking_stream();
    the_work_of_a_reset_is_awaited(0);
    the_work_of_a_reset_is_awaited(other);
    a_late_op_follows_the_stream_that_its_step_starts_after(other);
    an_op_may_join_another_stream_to_its_own();
    EXPECT(stand_in_races() == 0);

    an_op_that_ignores_its_stream_is_named_and_then_awaited(0);
    an_op_that_ignores_its_stream_is_named_and_then_awaited(other);
    // Looking at such an op's output while its work is pending is a race, and the point of looking.
    stand_in_races();
    return 0;
}
