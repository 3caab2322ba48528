"""Three replicas on hosts of their own, under one name, while hosts are lost and the network is cut."""

import json
import os
import sys

import numpy as np
from deploy.hosts import Hosts
from deploy.support import POOL_NAME
from programs import BUILD, PATCHFEEDD, dump, wait_until, write_spec

REPLICAS = ["feed1", "feed2", "feed3"]

# It holds every patch to NumPy, and prints each batch's samples. It ends when the file `stop` appears.
TRAINER = """
import json, os, sys, time, numpy as np, patchfeed
volume = np.load("volume.npy")
with patchfeed.Loader("job.json", address=sys.argv[1]) as loader, open(sys.argv[2], "w", buffering=1) as out:
    assert loader.transport == "grpc"
    for batch in loader:
        for patch, (z, y, x) in zip(batch["x"], batch["center"] - 8):
            assert np.array_equal(patch[0], volume[z : z + 16, y : y + 16, x : x + 16])
        print(json.dumps([batch["index"].tolist(), batch["center"].tolist()]), file=out)
        if os.path.exists("stop"):
            break
        time.sleep(0.02)
"""


class Trainer:
    def __init__(self, hosts, credentials, name):
        self.record, self.log = hosts.folder / f"{name}.record", hosts.folder / f"{name}.log"
        self.record.touch()
        environment = os.environ | {
            "PYTHONPATH": str(BUILD / "python"),
            "PATCHFEED_TLS_CA": str(credentials / "ca.crt"),
            "PATCHFEED_TOKEN_FILE": str(credentials / "token"),
        }
        words = [sys.executable, "-c", TRAINER, f"{POOL_NAME}:7070", self.record]
        self.process = hosts.start("trainer", *words, log=self.log, env=environment)

    def steps(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.record.read_text().count("\n")

    def goes_on(self):
        """For more batches than all replicas together can have sent ahead."""
        enough = self.steps() + 100
        wait_until(lambda: self.steps() >= enough, 120)

    def assert_ends_with_every_batch_once(self, spec):
        assert self.process.wait(60) == 0, self.log.read_text()
        indices, centers = zip(*map(json.loads, self.record.read_text().splitlines()), strict=True)
        assert sum(indices, []) == list(range(4 * len(indices)))
        assert sum(centers, []) == dump(spec, "--batches", len(centers))["center"].tolist()


def test_trainers_outlive_a_lost_host_and_partitions(tmp_path, credentials):
    np.save(tmp_path / "volume.npy", np.random.default_rng(0).integers(0, 255, (48, 48, 48), np.uint8))
    fields = {"x": {"source": "a", "size": [16, 16, 16]}}
    job = {"sources": {"a": {"path": "volume.npy"}}, "sampler": {"kind": "uniform", "samples": 10**6}, "fields": fields}
    spec = write_spec(tmp_path, job | {"batch": 4})

    with Hosts(tmp_path, ["trainer", *REPLICAS], dict.fromkeys(REPLICAS, POOL_NAME)) as hosts:

        def serve(name):
            flags = ["--root", tmp_path, "--listen", "0.0.0.0:7070", "--cache-dir", tmp_path / name]
            flags += ["--tls-cert", credentials / "tls.crt", "--tls-key", credentials / "tls.key"]
            (log := tmp_path / f"{name}.log").write_text("")
            hosts.start(name, PATCHFEEDD, *flags, "--token-file", credentials / "token", log=log)
            wait_until(lambda: "listening on" in log.read_text())

        for name in REPLICAS:
            serve(name)
        first = Trainer(hosts, credentials, "first")
        first.goes_on()

        hosts.lose("feed1")
        first.goes_on()
        hosts.cut_off("feed2")
        first.goes_on()
        # A loader that opens now finds two of the name's three addresses silent.
        second = Trainer(hosts, credentials, "second")
        second.goes_on()

        # Each step leaves one replica within reach, which must therefore have been taken back.
        hosts.cut_off("feed3")
        hosts.reconnect("feed2")
        first.goes_on()
        second.goes_on()
        hosts.cut_off("feed2")
        hosts.boot("feed1")
        serve("feed1")
        first.goes_on()
        second.goes_on()

        (tmp_path / "stop").touch()
        for trainer in [first, second]:
            trainer.assert_ends_with_every_batch_once(spec)
