"""The Compose file as Compose reads it. check_containers.py runs its services."""

from pathlib import Path

from deploy.support import DEPLOY, REFERENCE_JOB, call, compose_services


def test_compose_accepts_it_and_finds_the_dockerfile():
    build = compose_services(REFERENCE_JOB)["daemon"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(DEPLOY / "Dockerfile")


def test_it_asks_for_the_data():
    words = ["env", "-u", "DATA", f"SPEC={REFERENCE_JOB}", "docker-compose", "--file", DEPLOY / "compose.yaml"]
    assert "set DATA to" in call(*words, "config", status=1)
