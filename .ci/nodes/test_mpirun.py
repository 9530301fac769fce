"""The command under mpirun, with ranks on both nodes."""

import json
import os
import signal

from cluster import CLUSTER, Case, is_running

SPMV = ["khumbu", "tune", "spmv", "--rows=2000", "--json"]
# Put before a command, this leaves each rank's process number in a file.
NOTING_PIDS = ["sh", "-c", 'echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec "$@"', "sh"]


class Mpirun(Case):
    def signal_rank(self, rank):
        os.kill(int(self.read(f"pid-{rank}")), signal.SIGUSR1)

    def test_only_rank_0_needs_the_run_folder(self):
        (self.folder / "local").mkdir()
        self.on_first_node("mount", "-t", "tmpfs", "local", "local")
        self.addCleanup(self.on_first_node, "umount", "local")

        sweep = ["khumbu", "tune", "bcast", "--json", "--race-rounds=0", "--out=local/sweep"]
        self.mpirun(2, *sweep, "--bytes=16,4096", "--trials=2")
        resumed = json.loads(self.mpirun(2, *sweep, "--resume", "--trials=3").stdout)
        self.assertEqual([row["bytes"] for row in resumed["table"]["rows"]], [16, 4096])
        self.assertEqual(resumed["trials"], 6)

        tuned = json.loads(self.mpirun(2, *SPMV, "--trials=3", "--race-rounds=0", "--out=local/spmv").stdout)
        ran = json.loads(self.mpirun(2, "khumbu", "run", "local/spmv", "--steps=2", "--json").stdout)
        self.assertEqual(ran["workload"], tuned["workload"])
        self.assertIn("local/missing", self.mpirun(2, "khumbu", "run", "local/missing", status=2).stderr)
        self.assertEqual(list((self.folder / "local").iterdir()), [])

    def test_a_signal_to_any_rank_stops_the_search(self):
        job = self.start_ranks(2, *NOTING_PIDS, *SPMV, "--time=1h", "--out=run")
        self.until(lambda: self.trials("run"))
        self.signal_rank(1)
        self.assertEqual(json.loads(self.finish(job).stdout)["stop"], "interrupted")

    def test_a_run_from_one_node_races_again_on_two(self):
        tune = [*SPMV, "--trials=4", "--race-rounds=10", "--out=run", "--resume"]

        def race():
            return json.loads(self.read("run/result.json"))["summary"]["verdict"]["rounds"]

        self.finish(self.start("mpirun", "-n", 2, "--map-by", "ppr:2:node", *tune))
        on_one_node = race()
        self.assertRegex(self.mpirun(2, *tune).stderr, "warning: .*one node.*2 nodes")
        on_two_nodes = race()
        self.assertNotEqual(on_two_nodes, on_one_node)
        self.mpirun(2, *tune)
        self.assertEqual(race(), on_two_nodes)

    def test_a_sweep_from_one_node_is_not_resumed_on_two(self):
        sweep = ["khumbu", "tune", "barrier", "--trials=2", "--race-rounds=0", "--out=sweep", "--resume"]
        self.finish(self.start("mpirun", "-n", 2, "--map-by", "ppr:2:node", *sweep))
        self.assertIn("how the ranks lie on nodes", self.mpirun(2, *sweep, status=2).stderr)

    def test_a_signal_at_the_start_of_a_size_gives_a_summary(self):
        for attempt, size in enumerate([8, 16, 32, 64]):
            out = f"sweep-{attempt}"
            job = self.start_ranks(2, *NOTING_PIDS, "khumbu", "tune", "allreduce", "--json", "--out", out)
            self.until((self.folder / out / f"{size}-bytes").exists, pause=0)
            self.signal_rank(attempt % 2)
            self.assertEqual(json.loads(self.finish(job).stdout)["stop"], "interrupted")

    def test_no_rank_outlives_a_command(self):
        for task in ("hang", "hang-early"):
            self.write("stuck", "")
            command = f"'{CLUSTER}' mpirun -n 2 ./app {task}"
            tuning = self.start("on", "n1", "khumbu", "tune", "step.toml", "--command", command, "--out", task)
            self.until(lambda: len(self.stuck_ranks()) == 2)
            # A signal ends the command as a time-out does, and can wait until the ranks are there.
            tuning.send_signal(signal.SIGUSR1)
            self.assertIn("interrupted", self.finish(tuning).stdout)
            self.until(lambda: not any(map(is_running, self.stuck_ranks())))
