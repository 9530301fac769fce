"""Exported rules do what the sweep measured. Open MPI's monitoring counts the messages between each pair of ranks."""

import json
import re
from collections import Counter

from cluster import Case, needs_openmpi5

# With fewer ranks, several algorithms send the same messages. One for allgather needs a power of two.
RANKS = {"allgather": 8, "alltoall": 6, "allreduce": 6, "bcast": 6, "reduce": 6, "barrier": 6}
MONITORING = "--mca pml ob1,monitoring --mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3".split()
# A debug build would send messages of its own, to compare the ranks' calls.
FORCING = "--mca coll_tuned_use_dynamic_rules 1 -x KHUMBU_CHECK_COLLECTIVES=0".split()


class Rules(Case):
    def monitored(self, collective, *words):
        """Runs a job, and returns its messages and bytes by pair of ranks, and what it printed."""
        output = self.mpirun(RANKS[collective], *MONITORING, "--mca", "pml_monitoring_filename", "counts", *words)
        traffic = Counter()
        for path in self.folder.glob("counts.*.prof"):
            for source, target, size, count in re.findall(
                r"^[EI]\t(\d+)\t(\d+)\t(\d+) bytes\t(\d+) msgs", path.read_text(), re.MULTILINE
            ):
                traffic.update({(source, target, "bytes"): int(size), (source, target, "messages"): int(count)})
            path.unlink()
        return +traffic, output.stdout

    def export(self, collective, winners, *options):
        """Exports a table in which each size has the given winner, and returns the flags that it prints."""
        rows = [
            {"bytes": size, "winner": method, "speedup": 2, "seconds": {"library": 2, method: 1}}
            for size, method in winners.items()
        ]
        table = {"format": 1, "collective": collective, "ranks": RANKS[collective], "library": "Open MPI", "rows": rows}
        self.write("table.json", json.dumps(table))
        exported = json.loads(self.on_first_node("khumbu", "export", ".", "--to=openmpi", "--json", *options).stdout)
        self.write("rules.txt", exported["openmpi"])
        return exported["flags"].replace("FILE", "rules.txt").split()

    def compare(self, collective):
        setup, names = self.monitored(collective, *FORCING, "traffic", collective)
        methods = [name for name in names.split() if name.startswith("openmpi-")]
        self.assertGreaterEqual(len(methods), 4)
        # Each algorithm gets a size of its own, so one job covers them all. A barrier has only one size.
        each_a_size = {1536 << index: method for index, method in enumerate(methods)}
        for winners in [{0: method} for method in methods] if collective == "barrier" else [each_a_size]:
            calls = [f"{method}:{size}" for size, method in winners.items()]
            swept, _ = self.monitored(collective, *FORCING, "traffic", collective, *calls)
            flags = self.export(collective, winners, "--commutative")
            ruled, _ = self.monitored(collective, *flags, "./app", "calls", collective, *winners)
            self.assertTrue(ruled)
            self.assertEqual(swept - setup, ruled, winners)

        if collective in ("allreduce", "reduce"):
            order = ["./app", "order", collective, *each_a_size]
            self.assertIn("out of order", self.mpirun(RANKS[collective], *flags, *order).stdout)
            self.assertIn("does not commute", self.read("rules.txt"))
            self.assertEqual(self.mpirun(RANKS[collective], *self.export(collective, each_a_size), *order).stdout, "")

    def compare_all(self):
        for collective in RANKS:
            with self.subTest(collective):
                self.compare(collective)

    def test_rules_on_openmpi_4(self):
        self.compare_all()

    @needs_openmpi5
    def test_rules_on_openmpi_5(self):
        self.use_openmpi(5)
        self.compare_all()
