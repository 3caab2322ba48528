"""The daemon and a client, with just the users, mounts, variables and probes that Compose and the chart give them."""

import contextlib
import json
import re
import signal

import pytest
from deploy.cluster import SHAPES, pod_of
from deploy.containers import build_image, networks
from deploy.support import POOL_NAME, TEMPLATES, assert_reference_dump, call, compose_services, write_rooted_job
from programs import wait_until

SCRAPE = r"exec 3<>/dev/tcp/$0/$1; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"


@pytest.fixture(scope="module")
def image(root):
    return build_image(root)


def open_folder(path):
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o777)
    return path


def dump_command(trainer, folder, *flags):
    mounts = [(write_rooted_job(folder / "job.yaml"), "/job.yaml", True), (open_folder(folder / "out"), "/out", False)]
    words = ["patchfeed", "dump", "/job.yaml", "--batches", 8, "--out", "/out", *flags]
    return trainer.changed(mounts=mounts).command(*words)


def assert_streams(trainer, folder, *flags):
    call(*dump_command(trainer, folder, *flags))
    assert_reference_dump(folder / "out", 8)


def batches_served(container, host, port=9464):
    metrics = call(*container.command("bash", "-ec", SCRAPE, host, port))
    return float(re.search(r"^patchfeed_batches_total (.*)", metrics, re.MULTILINE)[1])


@contextlib.contextmanager
def streaming(trainer, folder):
    """Keeps one stream open and busy."""
    job = (write_rooted_job(folder / "job.yaml"), "/job.yaml", True)
    words = ["patchfeed", "bench", "/job.yaml", "--seconds", 600]
    with trainer.changed(mounts=[job]).started(*words) as process:
        yield
        assert process.poll() is None


def from_compose(image, service, folder, network):
    mounts = []
    for volume in service["volumes"]:
        source = volume["source"]
        if volume["type"] == "volume":
            # A new volume starts as a copy of the image's folder.
            source = folder / source
            if not source.exists():
                call("cp", "--archive", f"{image.root}{volume['target']}", source)
        mounts.append((source, volume["target"], volume.get("read_only", False)))
    return image.changed(
        service["environment"],
        mounts,
        entrypoint=service.get("entrypoint") or image.entrypoint,
        user=service.get("user", image.user),
        groups=service.get("group_add", []),
        is_read_only=service["read_only"],
        network=network,
    )


def from_pod(image, pod, container, folder, credentials, network):
    sources = {}
    for volume in pod["volumes"]:
        if "emptyDir" in volume:
            sources[volume["name"]] = open_folder(folder / volume["name"])
        else:
            sources[volume["name"]] = credentials if "secret" in volume else TEMPLATES
    security = container["securityContext"]
    probes = [container[key]["exec"]["command"] for key in container if key.endswith("Probe")]
    assert all(probe == probes[0] for probe in probes)
    return image.changed(
        {each["name"]: each["value"] for each in container["env"]},
        [(sources[each["name"]], each["mountPath"], each.get("readOnly", False)) for each in container["volumeMounts"]],
        entrypoint=image.entrypoint + container.get("args", []),
        probe=probes[0] if probes else None,
        user=f"{security['runAsUser']}:{security['runAsGroup']}",
        groups=pod["securityContext"]["supplementalGroups"],
        is_read_only=security.get("readOnlyRootFilesystem", False),
        network=network,
    )


def test_the_image_alone_serves_its_data_folder(image, tmp_path):
    assert not image.user.startswith("0:")
    with networks(0) as (network,):
        daemon = image.changed(mounts=[(TEMPLATES, "/data", True)], network=network)
        with daemon.running():
            assert_streams(daemon, tmp_path, "--address", "unix:/run/patchfeed/feed.sock")


def test_the_images_command_line_works_with_no_daemon(image, tmp_path):
    job = [(TEMPLATES, TEMPLATES, True), (open_folder(tmp_path / "out"), "/out", False)]
    words = ["patchfeed", "dump", "/usr/share/doc/patchfeed/examples/reference.yaml", "--batches", 1, "--out", "/out"]
    with networks(0) as (network,):
        call(*image.changed(mounts=job, network=network).command(*words))
    assert_reference_dump(tmp_path / "out", 1)


def test_compose(image, tmp_path):
    services = compose_services(write_rooted_job(tmp_path / "spec.yaml"))
    with networks(1) as (near, far):
        daemon = from_compose(image, services["daemon"], tmp_path, far)
        trainer = from_compose(image, services["trainer"], tmp_path, near)
        with daemon.running():
            report = json.loads(call(*trainer.command(*trainer.entrypoint, "--seconds", 0.2, "--json")))
            assert report["transport"] == "shm"
            assert_streams(trainer, tmp_path)
            assert batches_served(trainer, "192.0.2.1", services["daemon"]["ports"][0]["target"]) >= 8
            stranger = trainer.changed({"PATCHFEED_CONNECT_TIMEOUT": "1"}, groups=[])
            assert "feed.sock" in call(*dump_command(stranger, tmp_path), status=1)


def test_a_trainer_outlives_its_sidecar(image, cluster, credentials, tmp_path):
    with cluster.release(SHAPES["sidecar"]) as (_, objects):
        pod = pod_of(objects)["spec"]
    with networks(0) as (network,):
        daemon, trainer = (
            from_pod(image, pod, each, tmp_path, credentials, network)
            for each in pod["initContainers"] + pod["containers"]
        )
        with streaming(trainer, tmp_path):
            for ending in [signal.SIGKILL, signal.SIGTERM]:
                with daemon.running(ending):
                    wait_until(lambda: batches_served(trainer, "127.0.0.1"))
                    assert_streams(trainer, tmp_path, "--transport", "shm")


@pytest.mark.parametrize(
    ("shape", "proof"),
    [
        ("pool-token", {"PATCHFEED_TOKEN_FILE": "/secrets/token"}),
        ("pool-client-ca", {"PATCHFEED_TLS_CERT": "/secrets/tls.crt", "PATCHFEED_TLS_KEY": "/secrets/tls.key"}),
        ("pool-insecure", None),
    ],
)
def test_two_replicas_under_one_name(image, cluster, credentials, tmp_path, shape, proof):
    with cluster.release(SHAPES[shape]) as (_, objects):
        pod = pod_of(objects)["spec"]
    (tmp_path / "hosts").write_text(f"192.0.2.1 {POOL_NAME}\n192.0.2.2 {POOL_NAME}\n")
    (tmp_path / "host.conf").write_text("multi on\n")
    mounts = [(tmp_path / name, f"/etc/{name}", True) for name in ["hosts", "host.conf"]]
    environment = {"PATCHFEED_ADDRESS": f"{POOL_NAME}:{objects['Service']['spec']['ports'][0]['port']}"}
    environment |= {"PATCHFEED_TLS_CA": "/secrets/ca.crt"} if proof else {}
    with networks(2) as (near, *far):
        first, second = (from_pod(image, pod, pod["containers"][0], tmp_path / each, credentials, each) for each in far)
        trainer = image.changed(environment, [*mounts, (credentials, "/secrets", True)], user="1000:1000", network=near)
        with first.running(), second.running():
            with streaming(trainer.changed(proof), tmp_path):
                wait_until(lambda: batches_served(trainer, "192.0.2.1") and batches_served(trainer, "192.0.2.2"))
            assert_streams(trainer.changed(proof), tmp_path)
            if proof:
                stranger = trainer.changed({"PATCHFEED_CONNECT_TIMEOUT": "1"})
                refusal = call(*dump_command(stranger, tmp_path), status=1)
                assert ("given no token" if shape == "pool-token" else "a client certificate") in refusal
