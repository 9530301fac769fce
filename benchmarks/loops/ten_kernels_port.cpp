// A time step of the channel in ten_kernels.hpp, declared to Khumbu. Its kernels are always whole.
#include "port.hpp"
#include "ten_kernels.hpp"

job::Port job::declare(khumbu::Program &step, Simulation &simulation, Kernels) {
    Channel &channel = static_cast<Channel &>(simulation);
    for (const auto &[name, field] : channel.fields) step.buffer(name, *field, channel.height, channel.width);
    for (Stage &stage : channel.stages) {
        std::string clauses = "channel " + stage.name;
        for (const std::string &field : stage.exchanged)
            clauses += "; reads " + field + "[1], " + field + "[-2]; writes " + field + "[0], " + field + "[-1]";
        step.post("send_" + stage.name, clauses, [&] { stage.start_exchange(); });
        step.wait("wait_" + stage.name, "for send_" + stage.name, [&] { stage.finish_exchange(); });
        for (const Kernel &each : stage.kernels)
            step.loop(each.field, "over j in 1:-1; reads " + each.reads + "; writes " + each.field + "[j, 1:-1]",
                      [&](khumbu::Box box) { each.run(box.from[0], box.to[0]); });
    }
    Port port;
    port.between_steps = [&] {
        for (const std::string name : Channel::SWAPPED) step.swap(name, "next_" + name);
    };
    return port;
}
