// Loops and maps from C++, and so through the C functions.
#include <algorithm>
#include <cassert>
#include <iostream>
#include <khumbu.hpp>

const int N = 64;

// `back` says how many rows before its own an iteration really reads, and `ahead` how many after its own it writes.
struct Sweeps {
    std::vector<double> u = std::vector<double>(N * N), v = u;
    double total = 0;
    long calls = 0;
    khumbu::Program step{"sweeps"};

    explicit Sweeps(int back = 1, int ahead = 0, bool forgets_the_sum = false) {
        for (int at = 0; at < N * N; at++) u[at] = at * 7 % 13;
        step.buffer("u", u.data(), N, N);
        step.buffer("v", v.data(), N, N);
        step.buffer("total", &total);
        step.loop("first", "over j in 3:-3, i in 1:-1; reads u[j-1:j+1, i:i+2]; writes v[j, i]", [=](khumbu::Box box) {
            for (auto j = box.from[0]; j < box.to[0]; j++)
                for (auto i = box.from[1]; i < box.to[1]; i++) v[(j + ahead) * N + i] = u[(j - back) * N + i] + u[j * N + i + 1];
        });
        step.loop("second", "over j in 2:-2; reads v[j-1:j+2]; writes u[j]; accumulates total", [=](khumbu::Box box, khumbu::Op) {
            calls++;
            if (forgets_the_sum) total = 0;
            for (auto at = box.from[0] * N; at < box.to[0] * N; at++) total += u[at] = v[at - N] - v[at + N] + 1;
        });
    }
};

template <class F> void refused(F action, std::initializer_list<const char *> words) {
    try {
        action();
    } catch (const khumbu::Error &error) {
        const std::string said = error.what();
        if (std::all_of(words.begin(), words.end(), [&](const char *word) { return said.find(word) != said.npos; })) return;
        std::cerr << said << '\n';
    }
    assert(!"it was refused in those words");
}

void tuning_in_the_time_loop_cuts_and_keeps_the_bits() {
    Sweeps whole, tuned;
    tuned.step.check();
    tuned.calls = 0;
    tuned.step.tune_online(2000);
    for (int t = 0; t < 300; t++) whole.step.step(), tuned.step.step();
    assert(whole.calls == 300 && tuned.calls > 300 && whole.u == tuned.u);
}

void the_check_names_the_buffer_and_the_offset() {
    refused([] { Sweeps(2).step.check(); }, {"loop \"first\" at j = 31, i = 31 reads u[29, 31]", "-2 from j and +0 from i"});
    refused([] { Sweeps(2).step.check(); }, {"Declare: reads u[j-2:j+1, i:i+2]; writes v[j, i]"});
    refused([] { Sweeps(3).step.tune(); }, {"op \"first\" reaches something that it does not declare"});
    refused([] { Sweeps(1, 1).step.check(); }, {"loop \"first\"", "writes v[32, 31]", "+1 from j"});
    refused([] { Sweeps(1, 0, true).step.check(); }, {"loop \"second\" has iterations that depend on each other", "\"total\""});
    for (const char *reads : {"; reads sums[i-1]", ""}) {
        std::vector<double> sums(N, 1.0);
        khumbu::Program step("scan");
        step.buffer("sums", sums.data(), N);
        step.loop("scan", std::string("over i in 1:; writes sums[i]") + reads, [&](khumbu::Box box) {
            for (auto i = box.from[0]; i < box.to[0]; i++) sums[i] += sums[i - 1];
        });
        refused([&] { step.check(); }, {"loop \"scan\"", "buffer \"sums\"", "offset of -1"});
    }
}

void a_map_splits_off_the_rows_that_need_a_message() {
    std::vector<double> p{1, 2, 3, 4, 5, 0}, q(5);
    const std::vector<int> offsets{0, 1, 3, 4, 6, 7};
    const std::vector<size_t> columns{0, 0, 1, 2, 3, 5, 4};
    bool ghost_row_ran_alone = false;
    khumbu::Program step("product");
    step.buffer("p", p.data(), 6);
    step.buffer("q", q.data(), 5);
    step.map("columns", offsets, columns);
    step.post("halo", "writes p[5]; channel halo", [] {});
    step.wait("done", "for halo", [&] { p[5] = 10; });
    step.loop("product", "over i in 0:; reads p[columns(i)]; writes q[i]", [&](khumbu::Box rows) {
        ghost_row_ran_alone |= rows.from[0] == 3 && rows.to[0] == 4;
        for (auto i = rows.from[0]; i < rows.to[0]; i++) {
            q[i] = 0;
            for (int at = offsets[i]; at < offsets[i + 1]; at++) q[i] += p[columns[at]];
        }
    });
    step.set("trials", 3);
    step.tune();
    step.step();
    assert(ghost_row_ran_alone && q == std::vector<double>({1, 3, 3, 14, 5}));

    khumbu::Program wrong("wrong");
    wrong.buffer("q", q.data(), 5);
    wrong.map("columns", columns);
    refused([&] { wrong.loop("a", "over i in 0:7; reads q[columns(i)]", [](khumbu::Box) {}); }, {"at i = 5 it reaches 5"});
    const int table[3][2] = {{0, 1}, {1, 2}, {2, 5}};
    wrong.map("table", table);
    wrong.map("ragged", std::vector<std::vector<int>>{{0, 1, 2}, {}, {3, 5}});
    assert(khumbu_map(wrong.get(), "in_c", 3, nullptr, 6, table, sizeof(int), 0) == KHUMBU_OK);
    for (const std::string map : {"table", "ragged", "in_c"})
        refused([&] { wrong.loop(map, "over i in 0:3; reads q[" + map + "(i)]", [](khumbu::Box) {}); }, {"at i = 2 it reaches 5"});
    assert(khumbu_map(wrong.get(), "uneven", 4, nullptr, 6, table, sizeof(int), 0) == KHUMBU_BAD_INPUT);
    refused([&] { wrong.device("b", "over i in 0:5; reads q", [] {}); }, {"only a loop"});
}

void a_rank_with_no_rows_need_not_ask_where_its_swapped_buffers_are() {
    for (const int halo : {0, 1}) {
        std::vector<double> old(2 * halo), fresh(2 * halo);
        khumbu::Program step("empty");
        step.buffer("old", old.data(), old.size());
        step.buffer("new", fresh.data(), fresh.size());
        step.loop("relax", "over j in 1:1; reads old[j-1:j+2]; writes new[j]", [](khumbu::Box) { assert(false); });
        step.swap_each_step("old", "new");
        step.step();
        assert(step.address<double>("old"));
    }
}

int main() {
    a_rank_with_no_rows_need_not_ask_where_its_swapped_buffers_are();
    tuning_in_the_time_loop_cuts_and_keeps_the_bits();
    the_check_names_the_buffer_and_the_offset();
    a_map_splits_off_the_rows_that_need_a_message();
    std::cout << "loops work from C++\n";
}
