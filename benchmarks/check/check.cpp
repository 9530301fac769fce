// usage: check RUN_FOLDER [SIZE]. Each figure is the median of a few rounds, in each of which the contenders take turns.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <khumbu.hpp>
#include <string>
#include <vector>

// A check may take this many steps' time.
const double ALLOWED_STEPS = 40;
const int ROUNDS = 5;

template <class F> double seconds(F work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class F> double median(F measure) {
    std::vector<double> all(ROUNDS);
    std::generate(all.begin(), all.end(), measure);
    std::sort(all.begin(), all.end());
    return all[ROUNDS / 2];
}

// Jacobi sweeps in a ring, each from one grid into the next. They are bound by memory, so no step could be cheaper.
struct Ring {
    const long size;
    std::vector<std::vector<double>> grids;
    khumbu::Program step{"ring"};

    Ring(long size, int loops) : size(size), grids(loops, std::vector<double>(size * size)) {
        const auto name = [&](int grid) { return "u" + std::to_string(grid % loops); };
        for (int grid = 0; grid < loops; grid++) {
            for (long at = 0; at < size * size; at++) grids[grid][at] = (at * 7919 + grid) % 1009 / 1009.0;
            step.buffer(name(grid), grids[grid].data(), size, size);
        }
        for (int grid = 0; grid < loops; grid++) {
            const auto clauses = "over j in 1:-1; reads " + name(grid) + "[j-1:j+2]; writes " + name(grid + 1) + "[j, 1:-1]";
            step.loop("from_" + name(grid), clauses, [this, grid](khumbu::Box rows) { sweep(grid, rows.from[0], rows.to[0]); });
        }
    }

    void sweep(size_t grid, long first, long end) {
        const double *__restrict u = grids[grid].data();
        double *__restrict v = grids[(grid + 1) % grids.size()].data();
        for (long j = first; j < end; j++)
            for (long at = j * size + 1; at < (j + 1) * size - 1; at++)
                v[at] = 0.25 * (u[at - 1] + u[at + 1] + u[at - size] + u[at + size]);
    }

    // How many of the plain loop's steps take as long as `work`.
    template <class F> double in_steps(F work) {
        const auto plain = [&] {
            for (size_t grid = 0; grid < grids.size(); grid++) sweep(grid, 1, size - 1);
        };
        return median([&] { return seconds(work) / median([&] { return seconds(plain); }); });
    }
};

int main(int count, char **arguments) {
    const long size = count > 2 ? std::stol(arguments[2]) : 5000;
    double check, load;
    {
        Ring large(size, 2);
        check = large.in_steps([&] { large.step.check(); });
        large.step.set("trials", 3);
        large.step.set("race_rounds", 0);
        large.step.set("out", arguments[1]);
        large.step.tune();
        load = large.in_steps([&] { large.step.load(arguments[1]), large.step.step(); });
        std::printf("2 loops at %ld x %ld: check takes %.1f steps, and the first step after load %.1f\n", size, size, check, load);
    }
    Ring few(size / 10, 10), many(size / 10, 100);
    const double growth = median([&] { return seconds([&] { many.step.check(); }) / seconds([&] { few.step.check(); }); });
    std::printf("at %ld x %ld, 100 loops take %.1f times as long to check as 10\n", size / 10, size / 10, growth);
    std::printf("{\"large\": %.3f, \"linear\": %.3f}\n", ALLOWED_STEPS / check, 10 / growth);
}
