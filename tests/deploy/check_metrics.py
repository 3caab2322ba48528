"""A working daemon's metrics before Prometheus' own linter."""

import urllib.request

from deploy.support import REFERENCE_JOB, TEMPLATES, call, free_port
from programs import Daemon, run, write_spec


def test_promtool_accepts_them(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    missing = {"sources": {"v": {"path": f"{TEMPLATES}/none.npy"}}, "sampler": {"kind": "whole"}}
    missing |= {"fields": {"v": {"source": "v"}}, "batch": 1}
    with Daemon(TEMPLATES, "--metrics", address) as daemon:
        for transport in ["shm", "grpc"]:
            run("bench", REFERENCE_JOB, "--seconds", 0.1, "--address", daemon.address, "--transport", transport)
        assert "none.npy" in run("bench", write_spec(tmp_path, missing), "--address", daemon.address, status=1).stderr
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = direct.open(f"http://{address}/metrics").read().decode()

    assert "\npatchfeed_" in metrics
    call("promtool", "check", "metrics", input=metrics)
    assert "_total" in call("promtool", "check", "metrics", input=metrics.replace("_total", ""), status=3)
