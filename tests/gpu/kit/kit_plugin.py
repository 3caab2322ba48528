"""The kit's options, data and report, as a plugin of pytest."""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import patchfeed
import pytest
import torch
from jobs import FULL, QUICK, Jobs

FIGURES = {}


def pytest_addoption(parser):
    parser.addoption("--no-gpu", action="store_true")
    parser.addoption("--quick", action="store_true")


def pytest_sessionstart(session):
    has_gpu = not session.config.option.no_gpu
    if has_gpu and not torch.cuda.is_available():
        pytest.exit("torch finds no GPU; run this where nvidia-smi works, or pass --no-gpu", returncode=1)
    FIGURES["machine"] = {
        "GPU": torch.cuda.get_device_name(0) if has_gpu else None,
        "system": platform.platform(),
        "patchfeed": patchfeed.__version__,
        "torch": torch.__version__,
        "quick": session.config.option.quick,
    }


def pytest_terminal_summary(terminalreporter):
    text = json.dumps(FIGURES, indent=2)
    terminalreporter.section("figures")
    terminalreporter.write_line(text)
    Path("report.json").write_text(text + "\n")


@pytest.fixture
def figures(request):
    """What a check has measured, by name. It is reported even if the check fails."""
    return FIGURES.setdefault(request.node.name.removeprefix("test_"), {})


@pytest.fixture(scope="session")
def jobs(request, tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("data"), QUICK if request.config.option.quick else FULL)


@pytest.fixture
def gpu(request):
    if request.config.option.no_gpu:
        pytest.skip("needs a GPU, and --no-gpu was given")
    return "cuda:0"


@pytest.fixture
def device(request):
    """The GPU. Without one, a check still runs, in host memory."""
    return "cpu" if request.config.option.no_gpu else "cuda:0"


@pytest.fixture
def judged(request):
    """Whether a speed on the GPU must reach its target."""
    return not request.config.option.quick and not request.config.option.no_gpu


@pytest.fixture(scope="session")
def consumer(request, tmp_path_factory):
    """consumer.cu, built against the wheel's library."""
    has_gpu = not request.config.option.no_gpu
    if not shutil.which("nvcc"):
        (pytest.fail if has_gpu else pytest.skip)("nvcc is not on PATH")
    kit, program = Path(__file__).parent, tmp_path_factory.mktemp("consumer") / "consumer"
    library = next(Path(patchfeed.__file__).with_name("lib").glob("libpatchfeed.so*"))
    # Machine code for this GPU, since a driver cannot compile the PTX of a later toolkit than its own.
    words = ["nvcc", "-std=c++20", *(["-arch=native"] if has_gpu else []), "-I", kit / "include", kit / "consumer.cu"]
    words += ["-o", program, "-Xlinker", f"{library},-rpath,{library.parent},--allow-shlib-undefined"]
    built = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert built.returncode == 0, f"nvcc needs a host compiler with C++20, such as GCC 10:\n{built.stderr}"
    return program
