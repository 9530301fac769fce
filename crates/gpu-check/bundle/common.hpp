// What the bundle's C++ programs share.
#pragma once
#include <cuda_runtime_api.h>

#include <fstream>
#include <iostream>
#include <khumbu.hpp>

inline void ok(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline void expect(bool holds, const std::string &otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

// These programs are brief, so they free nothing.
template <class T> T *upload(const std::vector<T> &values) {
    T *address;
    ok(cudaMalloc((void **)&address, values.size() * sizeof(T)));
    ok(cudaMemcpy(address, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
    ok(cudaDeviceSynchronize());
    return address;
}

template <class T> std::vector<T> download(const T *address, size_t length) {
    std::vector<T> values(length);
    ok(cudaDeviceSynchronize());
    ok(cudaMemcpy(values.data(), address, length * sizeof(T), cudaMemcpyDefault));
    return values;
}

// Loads the schedule that replays `ops` in this order on one stream, in a program that runs ahead.
inline void load_replay(khumbu::Program &step, const std::vector<std::string> &ops) {
    std::string actions;
    for (const std::string &op : ops) actions += (actions.empty() ? "" : ", ") + (R"({"stream": 0, "op": ")" + op + "\"}");
    std::ofstream("replay.json") << R"({"format": 2, "choices": {"graph replay": "on"}, "actions": [)" << actions << "]}";
    step.load("replay.json");
}

// Runs a program's `work`, and returns its exit status.
template <class Work> int reporting_errors(Work work) {
    try {
        ok(cudaSetDevice(0));
        work();
        return 0;
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}
