// A stand-in for NVRTC, for tests only. It compiles kernels for the CPU with g++, into the folder BUILT.
#include <nvrtc.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <regex>
#include <string>
#include <unistd.h>

struct _nvrtcProgram {
    std::string source, library;
};

extern "C" {
nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int, const char *const *, const char *const *) {
    return *program = new _nvrtcProgram{source, ""}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char *const *) {
    const std::string &source = program->source, stem = BUILT "/" + std::to_string(std::hash<std::string>{}(source));
    if (std::filesystem::exists(program->library = stem + ".so")) return NVRTC_SUCCESS;
    const std::string own = stem + "-" + std::to_string(gettid());
    std::ofstream file(own + ".cpp");
    file << "#include \"kernels.h\"\n" << source << "\n";
    const std::regex kernel(R"(__global__ void (\w+))");
    for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end; ++match)
        file << match->format("extern \"C\" void launch_$1(Shape s, void **a) { launch_kernel($1, s, a); }\n");
    file.close();
    const std::string command = "g++ -std=c++17 -O1 -g -shared -fPIC -Wl,-Bsymbolic -I'" SOURCES "' '" + own + ".cpp' -L'" BUILT "' -lcuda -o '" + own + "'";
    return system(command.c_str()) || rename(own.c_str(), program->library.c_str()) ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) { return *size = program->library.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *code) { return strcpy(code, program->library.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t *size) { return *size = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char *log) { return *log = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return delete *program, NVRTC_SUCCESS; }
}
