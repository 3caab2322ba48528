"""The installed C++ library, used from outside the checkout."""

import shutil

import numpy as np
import pytest
from mri import needs_mri
from programs import BUILD, REPO, run, write_spec


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("--install", BUILD, "--prefix", folder, program="cmake")
    return folder


def test_the_example_trainer_builds_with_find_package_and_trains(prefix, tmp_path):
    shutil.copytree(REPO / "examples" / "trainer", tmp_path / "source")
    run("-S", tmp_path / "source", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", program="cmake")
    run("--build", tmp_path / "build", program="cmake")

    np.save(tmp_path / "v.npy", np.random.default_rng(0).integers(1, 9, (3, 10, 11), "u1"))
    fields = {f"patch{n}": {"source": "v", "size": [1, n, n], "dtype": "float32"} for n in [25, 51, 75]}
    fields["target"] = {"source": "v", "size": [1, 1, 1], "dtype": "int64"}
    spec = {"sources": {"v": {"path": "v.npy"}}, "sampler": {"kind": "dense"}, "fields": fields, "batch": 16}
    output = run(write_spec(tmp_path, spec), program=tmp_path / "build" / "example_trainer").stdout
    assert "trained on 330 samples" in output


def test_the_library_exports_only_its_own_names(prefix):
    library = next(prefix.rglob("libpatchfeed.so"))
    lines = run("--dynamic", "--defined-only", "--demangle", library, program="nm").stdout.splitlines()
    assert any("patchfeed::Loader::begin" in line for line in lines)
    assert [line for line in lines if "patchfeed::" not in line or "patchfeed::v1" in line] == []


@needs_mri
def test_a_missing_gpu_is_one_clear_error(prefix):
    result = run(
        "bench",
        REPO / "examples" / "reference.yaml",
        "--device",
        "cuda:0",
        status=1,
        env={"CUDA_VISIBLE_DEVICES": ""},
        program=prefix / "bin" / "patchfeed",
    )
    assert len(result.stderr.splitlines()) == 1
    assert "leave device unset" in result.stderr
