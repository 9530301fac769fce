// A simulated link between the ranks of one machine. link.cpp says what it models.
#pragma once

namespace simulated_link {

// Collective: delays all messages and collectives from now on. None may be in flight.
void start(double latency_seconds, double bytes_per_second);

}  // namespace simulated_link
