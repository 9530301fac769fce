// Each floating type of C++ is compared as numbers, alone, in arrays and in structs.
#include <cassert>
#include <cstring>
#include <fstream>
#include <khumbu.hpp>

struct Particle {
    char kind;
    double at[3];
    std::complex<float> charge;
};

static int runs = 0;

// Whether a kernel that sets the value by `second` passes against one that sets it by `first`.
template <class T, class First, class Second> bool passes(First first, Second second) {
    T value{};
    khumbu::Program step("numbers");
    step.buffer("value", &value);
    if constexpr (std::is_same_v<T, Particle>) {
        step.field("value", "kind", &Particle::kind);
        step.field("value", "at", &Particle::at);
        step.field("value", "charge", &Particle::charge);
    }
    step.choice("kernel", "", [&] {
        step.host("first", "writes value", [&] { first(value); });
        step.host("second", "writes value", [&] { second(value); });
    });
    step.set("tolerance", 0.01);
    step.set("race_rounds", 0);
    const std::string folder = "numbers-" + std::to_string(runs++);
    step.set("out", folder);
    step.tune();
    assert(step.figure("trials") == 2);
    std::stringstream journal;
    journal << std::ifstream(folder + "/trials.jsonl").rdbuf();
    return journal.str().find("the result is wrong") == std::string::npos;
}

template <class T, class Make> void has_a_tolerance(Make make) {
    auto setting = [make](double number) { return [=](T &value) { value = make(number); }; };
    assert(passes<T>(setting(1), setting(1.005)));
    assert(!passes<T>(setting(1), setting(1.1)));
}

template <class T> void has_a_tolerance() {
    has_a_tolerance<T>([](double number) { return static_cast<T>(number); });
}

int main() {
    has_a_tolerance<long double>();
    has_a_tolerance<std::complex<long double>>();
#ifdef __x86_64__
    has_a_tolerance<_Float16>();
    has_a_tolerance<__float128>();
#endif
    has_a_tolerance<std::array<float, 2>>([](double number) { return std::array<float, 2>{0, float(number)}; });
    has_a_tolerance<Particle>([](double number) { return Particle{'a', {0, 0, number}, 1}; });

    auto filling = [](char padding, char kind) {
        return [=](Particle &value) {
            std::memset(reinterpret_cast<char *>(&value) + 1, padding, 7);
            value.kind = kind;
        };
    };
    assert(passes<Particle>(filling(1, 'a'), filling(2, 'a')));
    assert(!passes<Particle>(filling(1, 'a'), filling(1, 'b')));
}
