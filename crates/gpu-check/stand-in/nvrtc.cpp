// A stand-in for NVRTC, for tests only. It compiles kernels for the CPU with g++, into the folder BUILT.
// They report every access to the driver: see driver/hooks.h.
#include <nvrtc.h>

#include <cstring>
#include <fstream>
#include <string>
#include <unistd.h>

struct _nvrtcProgram {
    std::string source, library;
};

extern "C" {
nvrtcResult nvrtcVersion(int *major, int *minor) { return *major = 12, *minor = 9, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int *count) { return *count = 2, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int *architectures) { return architectures[0] = 80, architectures[1] = 90, NVRTC_SUCCESS; }
const char *nvrtcGetErrorString(nvrtcResult) { return "g++ cannot compile the kernels"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int, const char *const *, const char *const *) {
    return *program = new _nvrtcProgram{source, ""}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char *const *) {
    const std::string &source = program->source, stem = BUILT "/" + std::to_string(std::hash<std::string>{}(source));
    program->library = stem + ".so";
    if (access(program->library.c_str(), F_OK) == 0) return NVRTC_SUCCESS;
    const std::string own = stem + "-" + std::to_string(gettid());
    std::ofstream file(own + ".cpp");
    file << "#include \"kernels.h\"\n" << source << "\n";
    const std::string kernel = "__global__ void ";
    for (size_t at = source.find(kernel); at != source.npos; at = source.find(kernel, at)) {
        at += kernel.size();
        const std::string name = source.substr(at, source.find('(', at) - at);
        file << "extern \"C\" int launch_" << name << "(Shape s, void **a) { return launch_kernel(" << name << ", s, a); }\n";
    }
    file.close();
    const std::string command = "g++ -std=c++17 -O1 -Wp,-fsanitize=thread -shared -fPIC -Wl,-Bsymbolic -I'" SOURCES "' '" + own + ".cpp' -L'" BUILT "' -lcuda -o '" + own + "'";
    return system(command.c_str()) || rename(own.c_str(), program->library.c_str()) ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) { return *size = program->library.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *code) { return strcpy(code, program->library.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t *size) { return *size = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char *log) { return *log = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return delete *program, NVRTC_SUCCESS; }
}
