// miniWeather's fluxes along x, cut by hand into those that need no halo and those that do.
#pragma once

#include "declared.hpp"

// A face's flux needs two cells on each side, so all but two faces at each end need no halo.
inline void inner_fluxes(const Stage &stage) { piece::fluxes_x(stage.forcing, flux, stage.dt, hs, nx + 1 - hs); }

inline void edge_fluxes(const Stage &stage) {
    piece::fluxes_x(stage.forcing, flux, stage.dt, 0, hs);
    piece::fluxes_x(stage.forcing, flux, stage.dt, nx + 1 - hs, nx + 1);
}

inline void declare_split_fluxes(khumbu::Program &step, Stage stage) {
    const std::string in = name_of(stage.forcing);
    step.device("inner", "reads " + in + "[:, 2:-2, 2:-2]; writes flux[:, :, 2:-2]", [=] { inner_fluxes(stage); });
    step.device("edge", "reads " + in + "[:, 2:-2, :]; writes flux[:, :, :2], flux[:, :, -2:]", [=] { edge_fluxes(stage); });
}
