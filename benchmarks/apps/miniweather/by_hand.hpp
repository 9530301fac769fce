// Two time steps of miniWeather, with each halo exchange hidden behind the inner fluxes by hand.
#pragma once

#include <string>

#include "split.hpp"

inline void two_steps_by_hand() {
    piece::Exchange halo;
    for (const Stage &stage : stages_of_two_steps()) {
        if (stage.direction == DIR_X) {
            halo.post_receives(0);
            piece::pack(stage.forcing);
            halo.post_sends(0);
            inner_fluxes(stage);
            halo.wait_for_receives();
            piece::unpack(stage.forcing);
            edge_fluxes(stage);
            piece::tendencies_x(flux, tend);
            piece::apply(state, stage.out, stage.dt, tend);
            halo.wait_for_sends();
        } else {
            set_halo_values_z(stage.forcing);
            compute_tendencies_z(stage.forcing, flux, tend, stage.dt);
            piece::apply(state, stage.out, stage.dt, tend);
        }
    }
}

// The same order, by the names in declared.hpp and split.hpp.
inline std::string order_by_hand() {
    const std::vector<std::string> along_x{"receive", "pack", "send",       "inner", "received",
                                           "unpack",  "edge", "tendencies", "apply", "sent"};
    const std::vector<std::string> along_z{"walls", "tendencies", "apply"};
    std::string order;
    int number = 0;
    for (const Stage &stage : stages_of_two_steps()) {
        const std::string prefix = "stage" + std::to_string(++number) + "/";
        for (const std::string &op : stage.direction == DIR_X ? along_x : along_z)
            order += (order.empty() ? "" : ", ") + prefix + op;
    }
    return order;
}
