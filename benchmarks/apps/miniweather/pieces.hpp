// miniWeather (Oak Ridge National Laboratory and NVIDIA, BSD-2-Clause), and its stages in pieces.
// The files that are included here are cut from the original by the script `cut`.
#pragma once

#include <array>

#include "miniweather.inc"

// One Runge-Kutta stage: out = state + dt * (the tendencies of `forcing` along `direction`).
struct Stage {
    int direction;
    double *forcing, *out;
    double dt;
};

// The direction that goes first alternates, so what repeats is two time steps: x, z, then z, x.
inline std::array<Stage, 12> stages_of_two_steps() {
    std::array<Stage, 12> stages;
    auto next = stages.begin();
    for (int direction : {DIR_X, DIR_Z, DIR_Z, DIR_X}) {
        *next++ = {direction, state, state_tmp, dt / 3};
        *next++ = {direction, state_tmp, state_tmp, dt / 2};
        *next++ = {direction, state_tmp, state, dt};
    }
    return stages;
}

// Kernels are not inlined, so that all contenders run the same machine code for them.
namespace piece {

[[gnu::noinline]] inline void pack(double *state) {
#include "pack.inc"
}

[[gnu::noinline]] inline void unpack(double *state) {
#include "unpack.inc"
}

// The fluxes through the cell faces from `from` up to `to`.
[[gnu::noinline]] inline void fluxes_x(double *state, double *flux, double dt, int from, int to) {
#include "fluxes_x.inc"
}

[[gnu::noinline]] inline void tendencies_x(double *flux, double *tend) {
#include "tendencies_x.inc"
}

[[gnu::noinline]] inline void apply(double *state_init, double *state_out, double dt, double *tend) {
#include "apply.inc"
}

// A halo exchange with both neighbours. It takes two tags, as they may be the same rank.
class Exchange {
  public:
    void post_receives(int tag) {
        MPI_Irecv(recvbuf_l, length(), MPI_DOUBLE, left_rank, 2 * tag, MPI_COMM_WORLD, &receives_[0]);
        MPI_Irecv(recvbuf_r, length(), MPI_DOUBLE, right_rank, 2 * tag + 1, MPI_COMM_WORLD, &receives_[1]);
    }
    void post_sends(int tag) {
        MPI_Isend(sendbuf_l, length(), MPI_DOUBLE, left_rank, 2 * tag + 1, MPI_COMM_WORLD, &sends_[0]);
        MPI_Isend(sendbuf_r, length(), MPI_DOUBLE, right_rank, 2 * tag, MPI_COMM_WORLD, &sends_[1]);
    }
    void wait_for_receives() { MPI_Waitall(2, receives_, MPI_STATUSES_IGNORE); }
    void wait_for_sends() { MPI_Waitall(2, sends_, MPI_STATUSES_IGNORE); }

    static int length() { return NUM_VARS * nz * hs; }

  private:
    MPI_Request receives_[2], sends_[2];
};

}  // namespace piece
