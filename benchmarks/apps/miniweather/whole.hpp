// miniWeather's fluxes along x as one loop, which Khumbu may cut.
#pragma once

#include "declared.hpp"

inline void declare_whole_fluxes(khumbu::Program &step, Stage stage) {
    step.loop("fluxes", "over i in 0:; reads " + name_of(stage.forcing) + "[:, 2:-2, i:i+4]; writes flux[:, :, i]",
              [=](khumbu::Box faces) { piece::fluxes_x(stage.forcing, flux, stage.dt, faces.from[0], faces.to[0]); });
}
