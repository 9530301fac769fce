// A stand-in for the CUDA driver, for tests only. It records every call, and can make any one fail.
//
// It is as hostile as the rules allow. Streams run nothing until the host waits, and then only what
// that wait needs, so a missing sync gives stale data. Besides, every access is checked against the
// order that the calls establish, so a missing sync is reported even if the data happens to be right.
// A race fails the process when it exits. stand_in.h has what tests can ask.
// It follows NVIDIA's documentation, and has never been compared with a GPU.
//
// STAND_IN_GPUS            the number of GPUs (2)
// STAND_IN_MEMORY          the most bytes in one allocation
// STAND_IN_DRIVER_VERSION  what cuDriverGetVersion says (13000)
// STAND_IN_SPARE           the free bytes that cuMemGetInfo reports (as many as STAND_IN_MEMORY)
// STAND_IN_PAGEABLE=1      the GPUs say that they can reach pageable memory
// STAND_IN_NARROW_QUERY=1  a query of the default stream does not tell of blocking streams
// STAND_IN_RACES=allow     a race does not fail the process
//
// The parts share their state, so they are compiled as one. Each uses only those above it.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unistd.h>
#include <utility>

#include "stand_in.h"

// These keep the names that older drivers have, too.
#undef cuEventElapsedTime
#undef cuGraphGetEdges

#include "driver/calls.h"        // the record of calls, and planted errors
#include "driver/allocations.h"  // what an address belongs to
#include "driver/footprint.h"    // the bytes that one piece of work accessed
#include "driver/order.h"        // queues and vector clocks
#include "driver/races.h"        // the check of accesses against that order
#include "driver/hooks.h"        // how compiled code reports its accesses
#include "driver/run.h"          // running work when the host waits
#include "driver/capture.h"      // graphs in the making
#include "driver/streams.h"      // streams, the default stream among them
#include "driver/events.h"       // events
#include "driver/graphs.h"       // the calls that capture, instantiate, update and launch
#include "driver/memory.h"       // allocation, copies and memsets
#include "driver/devices.h"      // devices, contexts and modules
