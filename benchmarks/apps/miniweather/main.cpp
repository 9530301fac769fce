// miniWeather in the harness. Its own code sets up the rising thermal, and is the original contender.
#include "../harness.hpp"
#include "by_hand.hpp"
#include "whole.hpp"

int main(int argc, char **argv) {
    init(&argc, &argv);
    const size_t length = NUM_VARS * (nz + 2 * hs) * (nx + 2 * hs);
    const std::vector<double> initial(state, state + length);

    harness::Port port;
    port.name = "miniweather";
    port.steps_per_turn = 10;
    port.reset = [&] {
        std::copy(initial.begin(), initial.end(), state);
        std::copy(initial.begin(), initial.end(), state_tmp);
    };
    port.result = [&] { return std::vector<double>(state, state + length); };
    port.original = [] {
        perform_timestep(state, state_tmp, flux, tend, dt);
        perform_timestep(state, state_tmp, flux, tend, dt);
    };
    port.by_hand = two_steps_by_hand;
    port.order_by_hand = order_by_hand();
    port.declare = [](khumbu::Program &step) { declare_two_steps(step, declare_split_fluxes); };
    port.declare_loops = [](khumbu::Program &step) { declare_two_steps(step, declare_whole_fluxes); };
    harness::measure(port);
    finalize();
}
