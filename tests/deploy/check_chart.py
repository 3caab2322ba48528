"""The Helm chart before a real API server that enforces the Pod Security level "restricted"."""

import json

import pytest
import yaml
from deploy.cluster import CHART, COMMON, SHAPES, pod_of
from deploy.support import POOL_NAME, call
from programs import PATCHFEEDD

SIDECAR = SHAPES["sidecar"]
POOL = SHAPES["pool-token"]
SAME_ZONE = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"team": "vision"}}}
EVERY_OPTION = {
    "image": {"repository": "registry.example/patchfeed", "tag": "1.0", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "registry"}],
    "roots": {**COMMON["roots"], "labels": {"persistentVolumeClaim": {"claimName": "labels"}}},
    "supplementalGroups": [2000000],
    "memory": "1.5Gi",
    "resources": {"limits": {"memory": 2000000000}},
    "cache": {"size": 0, "volume": {"persistentVolumeClaim": {"claimName": "cache"}}},
    "extraArgs": ["--io=pread"],
    "metrics": False,
    "podAnnotations": {"note": "1"},
    "podLabels": {"team": "vision"},
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [SAME_ZONE]}},
    "trainer": {
        "image": "registry.example/trainer:1",
        "command": ["python", "train.py"],
        "env": [{"name": "PATCHFEED_CONNECT_TIMEOUT", "value": "5"}],
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "runAsUser": 2000000,
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}, {"name": "root-data", "mountPath": "/data"}],
    },
}
BUCKETS = {
    "roots": {**COMMON["roots"], "lake": {"url": "s3://lake/scans"}},
    "credentials": {
        "envSecret": "lake-keys",
        "fileSecret": "lake-files",
        "env": {"AWS_REGION": "eu-west-1"},
        "instanceMetadata": True,
    },
}
EVERY_OPTION["credentials"] = BUCKETS["credentials"]
EVERY_OPTION["roots"]["lake"] = BUCKETS["roots"]["lake"]
FOUR_GPUS = {**SIDECAR, "trainer": {**SIDECAR["trainer"], "resources": {"limits": {"nvidia.com/gpu": 4}}}}
CASES = {
    **SHAPES,
    "four-gpus": FOUR_GPUS,
    "sidecar-every-option": EVERY_OPTION,
    "pool-every-option": {**POOL, **EVERY_OPTION},
}


@pytest.mark.parametrize("case", CASES)
def test_the_server_accepts_the_objects_and_their_pod(cluster, case):
    cluster.helm("lint", "--strict", CHART, values=CASES[case])
    cluster.submit(cluster.helm("template", "feed", CHART, values=CASES[case]))
    with cluster.release(CASES[case]) as (_, objects):
        # The level is enforced on pods alone.
        cluster.submit(json.dumps(pod_of(objects)))


def test_a_bucket_is_a_root_with_no_volume(cluster):
    with cluster.release({**SIDECAR, **BUCKETS}) as (_, objects):
        pod = pod_of(objects)["spec"]
    daemon = pod["initContainers"][0]
    variables = {each["name"]: each["value"] for each in daemon["env"]}
    assert "lake=s3://lake/scans" in variables["PATCHFEED_ROOT"].split(",")
    assert (variables["AWS_REGION"], variables["PATCHFEED_INSTANCE_METADATA"]) == ("eu-west-1", "1")
    assert daemon["envFrom"] == [{"secretRef": {"name": "lake-keys"}}]
    assert "root-lake" not in [each["name"] for each in pod["volumes"]]
    assert "envFrom" not in pod["containers"][0]


def test_the_sidecar_is_native(cluster):
    with cluster.release(SIDECAR) as (_, objects):
        assert list(objects) == ["Job"]
        pod = pod_of(objects)["spec"]
    assert [(each["name"], each["restartPolicy"]) for each in pod["initContainers"]] == [("patchfeed", "Always")]
    assert [each["name"] for each in pod["containers"]] == ["trainer"]


def test_the_pools_objects_name_each_other(cluster):
    with cluster.release(POOL) as (notes, objects):
        deployment, service = objects["Deployment"], objects["Service"]["spec"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert service["clusterIP"] == "None"
    assert service["selector"] == labels == objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    assert objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert f"{objects['Service']['metadata']['name']}.training.svc" == POOL_NAME
    assert f"PATCHFEED_ADDRESS={POOL_NAME}:7070" in notes


@pytest.mark.parametrize(
    ("right", "wrong", "refusal"),
    [
        ("startupProbe:", "startProbe:", "unknown field"),
        ("- {name: patchfeed-tmp, emptyDir: {}}", "", 'Not found: "patchfeed-tmp"'),
        ("runAsNonRoot: true", "runAsNonRoot: false", "would violate PodSecurity"),
    ],
)
def test_the_server_refuses_a_broken_manifest(cluster, right, wrong, refusal):
    manifest = cluster.helm("template", "feed", CHART, values=SIDECAR)
    assert refusal in cluster.submit(manifest.replace(right, wrong), status=1)


def test_the_server_refuses_a_pod_that_runs_as_root(cluster):
    with cluster.release(SIDECAR) as (_, objects):
        pod = pod_of(objects)
    pod["spec"]["initContainers"][0]["securityContext"]["runAsUser"] = 0
    assert 'forbidden: violates PodSecurity "restricted' in cluster.submit(json.dumps(pod), status=1)


@pytest.mark.parametrize(
    ("values", "refusal"),
    [
        ({**SIDECAR, "roots": {}}, "roots: there is nothing to serve"),
        ({**SIDECAR, "roots": {"a,b": {"emptyDir": {}}}}, "a,b"),
        ({**SIDECAR, "image": {}}, "image.repository"),
        (COMMON, "trainer.image"),
        ({**SIDECAR, "memory": "4096Mi"}, "leaves no room above the budget"),
        ({**SIDECAR, "memory": "4Gi", "resources": {"limits": {"memory": "4.2G"}}}, "leaves no room"),
        ({**SIDECAR, "memory": "2G"}, "memory"),  # Kubernetes and the daemon read G differently
        ({**SIDECAR, "memroy": "1Gi"}, "memroy"),
        ({**POOL, "pool": {}}, "any pod could read the data"),
        ({**POOL, "pool": {"tlsSecret": "a"}}, "any pod could read the data"),
        ({**POOL, "pool": {"insecure": True, "tokenSecret": "a"}}, "needs TLS"),
    ],
)
def test_the_chart_refuses_bad_values(cluster, values, refusal):
    assert refusal in cluster.helm("template", "feed", CHART, values=values, status=1)


def rendered_pod(values):
    manifest = call("helm", "template", "feed", CHART, "--values=-", input=json.dumps(values))
    return pod_of({each["kind"]: each for each in yaml.safe_load_all(manifest)})["spec"]


@pytest.mark.parametrize(
    ("values", "threads", "requests"),
    [
        (FOUR_GPUS, "8", {"cpu": 8, "ephemeral-storage": "21504Mi"}),
        (SIDECAR, "2", {"cpu": 2, "ephemeral-storage": "21504Mi"}),
        ({**FOUR_GPUS, **POOL, "cache": {"size": "1.5Gi"}}, "2", {"cpu": 2, "ephemeral-storage": "2560Mi"}),
        (
            {**FOUR_GPUS, "resources": {"requests": {"cpu": "2500m"}}, "cache": EVERY_OPTION["cache"]},
            "3",
            {"cpu": "2500m"},
        ),
        ({**FOUR_GPUS, "resources": {"limits": {"cpu": 0.5, "ephemeral-storage": "5Gi"}}}, "1", {}),
        (
            {**SIDECAR, "resources": {"requests": {"cpu": 3}, "limits": {"cpu": 9}}, "cache": {"size": 0}},
            "3",
            {"cpu": 3, "ephemeral-storage": "1024Mi"},
        ),
        ({**SIDECAR, "cache": {"volume": {"emptyDir": {"medium": "Memory"}}}}, "2", {"cpu": 2}),
    ],
)
def test_rendered_threads_and_requests_follow_the_values(values, threads, requests):
    pod = rendered_pod(values)
    daemon = pod.get("initContainers", pod["containers"])[0]
    assert {"name": "PATCHFEED_THREADS", "value": threads} in daemon["env"]
    assert daemon["resources"]["requests"] == requests


@pytest.mark.parametrize(
    ("trainer", "volumes"),
    [
        (FOUR_GPUS["trainer"], [{"medium": "Memory", "sizeLimit": "2Gi"}]),
        (EVERY_OPTION["trainer"], [{"medium": "Memory"}]),
        ({**FOUR_GPUS["trainer"], "sharedMemory": 0}, []),
    ],
)
def test_rendered_trainer_has_shared_memory_once(trainer, volumes):
    pod = rendered_pod({**SIDECAR, "trainer": trainer})
    by_name = {each["name"]: each for each in pod["volumes"]}
    mounts = [each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/dev/shm"]
    assert [by_name[each["name"]]["emptyDir"] for each in mounts] == volumes


def test_the_chart_is_of_this_release():
    version = call(PATCHFEEDD, "--version").split()[-1]
    assert f"appVersion: {version}\n" in (CHART / "Chart.yaml").read_text()
