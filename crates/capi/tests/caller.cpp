// What the caller has set up in its thread and its process holds in its ops, and does Khumbu no harm.
#include <xmmintrin.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include <sys/wait.h>
#include <unistd.h>

#include "khumbu.hpp"

#define EXPECT(condition) ((condition) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, #condition), std::abort()))

static const int TRAPPED = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;

// The wait status of a child that does `work` and then exits normally.
template <class F> static int in_a_child(F work) {
    const pid_t child = fork();
    if (child == 0) work(), std::exit(0);
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static void ops_have_the_callers_mode(bool allow_threads) {
    volatile double one = 1, tiny = 1e-300;
    volatile long double long_one = 1;
    double third = 0, flushed = 1;
    long double long_third = 0;
    std::atomic<bool> has_run = false;
    std::thread::id thread;
    khumbu::Program step("mode");
    if (allow_threads) step.allow_threads();
    step.device("divide", "", [&] {
        third = one / 3, long_third = long_one / 3, flushed = tiny * 1e-10, thread = std::this_thread::get_id();
        has_run = true;
    });
    step.host("await", "", [&] {
        while (!has_run) usleep(1000);
    });
    std::fesetround(FE_UPWARD);
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    std::feclearexcept(FE_ALL_EXCEPT);
    step.step();
    EXPECT(std::fetestexcept(FE_UNDERFLOW) && third == one / 3 && long_third == long_one / 3 && flushed == 0);
    EXPECT((thread != std::this_thread::get_id()) == allow_threads);
    std::fesetenv(FE_DFL_ENV);
}

static void only_the_callers_own_code_traps() {
    const int n = 4000;
    std::vector<double> u(n, 1.5), v(n);
    volatile double divisor = 2;
    feenableexcept(TRAPPED);
    khumbu::Program step("traps");
    step.buffer("u", u.data(), n);
    step.buffer("v", v.data(), n);
    step.loop("mean", "over i in 1:-1; reads u[i-1:i+2]; writes v[i]", [&](khumbu::Box box) {
        for (auto i = box.from[0]; i < box.to[0]; i++) v[i] = (u[i - 1] + u[i + 1]) / divisor;
    });
    step.loop("back", "over i in 1:-1; reads v[i]; writes u[i]", [&](khumbu::Box box) {
        for (auto i = box.from[0]; i < box.to[0]; i++) u[i] = v[i];
    });
    step.set("trials", 8);
    step.check();
    step.tune();
    EXPECT(!step.verdict().empty() && step.figure("trials") > 1);
    step.tune_online(60);
    for (int t = 0; t < 60; t++) step.step();
    EXPECT(fegetexcept() == TRAPPED && !std::fetestexcept(TRAPPED));

    divisor = 0;
    for (auto call : {&khumbu::Program::step, &khumbu::Program::tune}) {
        const int status = in_a_child([&] { (step.*call)(); });
        EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGFPE);
    }
    std::fesetenv(FE_DFL_ENV);
}

static void a_forked_child_exits() {
    // The child destroys it as it exits.
    static khumbu::Program step("forking");
    step.allow_threads();
    step.device("nothing", "", [] {});
    step.step();
    EXPECT(in_a_child([] {}) == 0);
    step.step();
}

int main() {
    ops_have_the_callers_mode(false);
    ops_have_the_callers_mode(true);
    only_the_callers_own_code_traps();
    a_forked_child_exits();
}
