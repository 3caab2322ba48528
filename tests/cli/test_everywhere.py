"""What holds for all commands."""

import json
import os
import re
import shutil

import h5py
import pytest
from programs import BUILD, REPO, run, write_spec
from scans import nnunet, nnunet_spec, on_a_terminal, pair, run_json

SPEC = """\
# Über sechs Punkte
sources:
  ct:  {path: "imagesTr/{id}_0000.nii.gz"}
subjects: {manifest: cases.csv, where: {site: Oslo}}
sampler: {kind: uniform, samples: 6}
fields:
  image:
    source: ct
    size: [8, 8, 8]
  age: {column: age}
"""
TABLE = "id,site,age\na,Oslo,41.5\nb,Malmö,7\nc,Oslo,63\n"


def commands(*above):
    """Every command's words, from the help."""
    listed = run(*above, "--help").stdout.replace("SUBCOMMANDS:", "Subcommands:").partition("Subcommands:")[2]
    names = re.findall(r"^  ([a-z]+)  ", listed, re.M)
    return [words for name in names for words in [(*above, name), *commands(*above, name)]]


def test_each_command_has_an_example_json_and_a_place_in_the_manual():
    found = commands()
    assert {("check",), ("cache", "warm")} < set(found)
    manual = (REPO / "docs/cli.md").read_text()
    for words in found:
        text = run(*words, "--help").stdout
        assert re.search(rf"Example: .*patchfeed {' '.join(words)}", text)
        assert ("--json" in text) == (words not in [("run",), ("cache",), ("completion",)])
        assert f"`{words[0]}" in manual
    assert re.fullmatch(r"patchfeed \d+\.\d+\.\d+\n", run("--version").stdout)
    assert "the nearest is 'check'" in run("chek", "job.yaml", status=2).stderr


def test_json_of_the_commands_that_write_files(tmp_path):
    spec = write_spec(nnunet(tmp_path, ["a"]), nnunet_spec())
    cache = ["--cache-dir", tmp_path / "cache"]
    assert run_json("cache", "warm", spec, *cache) == {"cached": 2, "bytes": 3 * 20 * 34 * 40, "in_place": 0}
    assert run_json("cache", "list", *cache)["bytes"] == run_json("cache", "clear", *cache)["bytes"] > 0
    dumped = run_json("dump", spec, "--out", tmp_path / "out", "--batches", 2)
    assert (dumped["batches"], dumped["shapes"]["image"]) == (2, [6, 1, 16, 24, 24])
    assert run_json("stats", spec, "--out", tmp_path / "s.json") == json.loads((tmp_path / "s.json").read_text())


def test_warming_takes_a_part(tmp_path):
    parts = {"val": {"subjects": {"ids": "a"}}}
    spec = write_spec(nnunet(tmp_path, ["a", "b", "c"]), nnunet_spec(subjects={"exclude": "a"}, parts=parts))
    assert [run_json("cache", "warm", spec, *flags)["cached"] for flags in [["--part", "val"], []]] == [2, 6]


def test_check_warms_the_cache_that_the_variable_names(tmp_path):
    spec = write_spec(nnunet(tmp_path, ["a"]), nnunet_spec())
    run("check", spec, env=os.environ | {"PATCHFEED_CACHE_DIR": str(tmp_path / "cache")})
    kinds = [entry["kind"] for entry in run_json("cache", "list", "--cache-dir", tmp_path / "cache")["entries"]]
    assert sorted(kinds) == ["catalog", "raw", "raw", "tally"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: ("\n" + text.replace("\n", "  \n\n").rstrip()).encode(),
    ],
    ids=["CRLF", "CR", "BOM", "UTF-16", "cp1252", "blank lines"],
)
def test_specs_and_tables_as_editors_save_them(tmp_path, saved):
    nnunet(tmp_path, ["a", "b", "c"])
    results = []
    for save in (str.encode, saved):
        (tmp_path / "job.yaml").write_bytes(save(SPEC))
        (tmp_path / "cases.csv").write_bytes(save(TABLE))
        run("dump", "job.yaml", "--out", "out", cwd=tmp_path)
        tensors = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
        results.append((run("check", "job.yaml", cwd=tmp_path).stdout, tensors))
    assert results[0] == results[1] and results[0][0] == "2 subjects: no problems\n"


def test_names_cannot_drive_the_terminal(tmp_path):
    name = "x\x1b]0;title\x07\x1b[2J\x9b\x7f\ny"
    folder = nnunet(tmp_path / "data", ["a", "b", name, name + "2", name + "3"])
    (folder / f"labelsTr/{name}2.nii.gz").unlink()
    (folder / f"labelsTr/{name}3.nii.gz").write_text(name)
    (folder / f"imagesTr/{name}.npy").write_text("")
    described = {"channel_names": {"0": name}, "labels": {name: 1, "b": 2}}
    (folder / "dataset.json").write_text(json.dumps(described))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file[name], file["label"] = pair()
    spec = write_spec(folder, nnunet_spec())
    good = write_spec(nnunet(tmp_path / "good", [name]), nnunet_spec())
    for words in [
        ["inspect", folder],
        ["inspect", tmp_path / "v.h5", "--stats"],
        ["init", tmp_path / "v.h5"],
        ["init", folder],
        ["check", spec],
        ["check", spec, name],
        ["plan", spec],
        ["preview", good, "--out", tmp_path / f"{name}.png"],
        ["convert", tmp_path / "v.h5", tmp_path / "v.zarr"],
        ["cache", "list"],
    ]:
        shown = [on_a_terminal(*words, *flags, NO_COLOR="1") for flags in ([], ["--json"])]
        assert b"\\x1b]0;title" in shown[0], words
        # All but the progress bar's own wiping of its line.
        text = b"".join(shown).replace(b"\r\x1b[K", b"").replace(b"\r\n", b"").decode()
        assert text.isprintable(), words


def test_colour_and_progress_are_for_terminals_only(tmp_path):
    spec = write_spec(nnunet(tmp_path, ["a"]), nnunet_spec())
    assert b"\x1b[32mno problems" in on_a_terminal("check", spec)
    assert b"1 subject: no problems" in on_a_terminal("check", spec, NO_COLOR="1")
    assert b"seconds [" in on_a_terminal("bench", spec, "--seconds", 0.3)
    piped = [run("check", spec), run("bench", spec, "--seconds", 0.3)]
    assert not any("\x1b" in result.stdout or result.stderr for result in piped)


@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completion(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    scripts = {
        "bash": """source <(patchfeed completion bash); read -ra COMP_WORDS <<<"$LINE"
            COMP_CWORD=$(tr -cd " " <<<"$LINE" | wc -c); _patchfeed; echo "${COMPREPLY[@]}" """,
        "fish": "patchfeed completion fish | source; complete -C $LINE | cut -f 1",
    }
    for line, offered in {
        "patchfeed p": ["plan", "preview"],
        "patchfeed cache ": ["clear", "list", "warm"],
        "patchfeed cache warm job.yaml --cache-": ["--cache-dir", "--cache-size"],
        "patchfeed convert a b --codec ": ["blosc", "gzip", "none", "zstd"],
        "patchfeed check plan --head": ["--headers"],
        "patchfeed completion z": ["zsh"],
    }.items():
        variables = os.environ | {"LINE": line, "PATH": f"{BUILD}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
        assert sorted(run("-c", scripts[shell], program=shell, env=variables, cwd=tmp_path).stdout.split()) == offered
