"""Makes a wheel that was built in a conda environment stand alone, and prints its path. tools/wheel runs it.

python tools/bundle.py WHEEL ENVIRONMENT OUT_FOLDER

auditwheel only checks and tags the result. It would leave out libstdc++, zlib, expat and GLib, since manylinux lets a
wheel expect them; but conda-forge's libraries need newer ones than old systems have, and bare systems lack some.
"""

import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Package = dict[str, Any]  # a record of conda-meta

PLATFORM = "manylinux_2_28_x86_64"
MOST_BYTES = 50_000_000
LIBGCC = "libgcc_s.so.1"
# They are compiled in, so no file of the wheel leads to them.
HEADER_ONLY = ["cli11", "dlpack", "nlohmann_json"]
# For packages that lack a licence's text, their own or that of code within them: other packages, and their files.
GPL_3_TEXT = {"binutils_impl_linux-64": "COPYING3"}
TEXT_ELSEWHERE = {
    "libfreetype6": {"freetype": "*"},
    "libgcc": GPL_3_TEXT,
    "libitk": dict.fromkeys(["charls", "gdcm", "libjpeg-turbo", "openjpeg"], "*"),
    "libstdcxx": GPL_3_TEXT,
}
INSTALLED_TEXT = re.compile(r"share/(licenses/|doc/[^/]+/LICEN[CS]E)")
PUBLIC_DOMAIN = {"blessing"}


def run(*words: str | Path) -> str:
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def needed_libraries(binaries: Iterable[Path], environment: Path) -> dict[str, Path]:
    """The environment's libraries that the binaries load, directly or not, by soname."""
    found = {}
    for binary in binaries:
        for soname, path in re.findall(r"^\t(\S+) => (.+?)(?: \(0x\w+\))?$", run("ldd", binary), re.MULTILINE):
            if path == "not found":
                sys.exit(f"{binary.name} needs {soname}, which is not in {environment}")
            if Path(path).resolve().is_relative_to(environment):
                found[soname] = Path(path).resolve()
    return found


def private_soname(soname: str, path: Path) -> str:
    """A name that no other library of the process has."""
    stem, _, version = soname.partition(".so")
    return f"{stem}-pf{hashlib.sha256(path.read_bytes()).hexdigest()[:6]}.so{version}"


def private_symbols(libraries: dict[str, Path], nm: Path) -> set[str]:
    """All of libstdc++'s names, and the other libraries' C++ names.

    Whatever a library's soname, the loader binds these to a copy that the process has made global, as torch does with
    the system's libstdc++, and merges the static members of templates. Two releases would then share one state.
    """
    names = set()
    for soname, path in libraries.items():
        for line in run(nm, "--dynamic", "--defined-only", "--without-symbol-versions", path).splitlines():
            _, kind, name = line.split()
            if name.startswith("_Z") or (soname.startswith("libstdc++") and kind != "A"):
                names.add(name)
    return names


def without_prefix(content: bytes, prefix: bytes) -> bytes:
    """Points built-in paths, such as those of OpenSSL's settings and HDF5's plugins, to where no user can write.

    On another machine, anybody might own the builder's folder.
    """

    def replaced(string: re.Match[bytes]) -> bytes:
        return string[0].replace(prefix, b"/nonexistent").ljust(len(string[0]), b"\0")

    if len(prefix) < len(b"/nonexistent"):
        raise ValueError(f"{prefix!r} is too short to be replaced; build in a deeper folder")
    return re.sub(re.escape(prefix) + rb"[^\0]*", replaced, content)


def with_private_versions(content: bytes, families: bytes) -> bytes:
    """Renames symbol versions such as GLIBCXX_3.4.30, which would otherwise pass for demands on the system.

    The loader only compares them, so it is enough that the library and its users agree.
    """
    return re.sub(rb"(?<=\0)(?:%s)_[A-Z_]*[0-9.]+(?=\0)" % families, lambda name: b"pf" + name[0][2:], content)


def takes_private_libgcc(binary: Path, nm: Path) -> bool:
    """A process must have one unwinder, the system's. So only arithmetic that RHEL 8 lacks may come from ours."""
    imports = run(nm, "--dynamic", "--undefined-only", binary)
    is_too_new = re.search(r"@GCC_([89]|\d\d)\.", imports) is not None
    if is_too_new and "_Unwind_" in imports:
        sys.exit(f"{binary.name} unwinds, and needs a newer {LIBGCC} than {PLATFORM} promises; link it with -lgcc")
    return is_too_new


def copy_library(soname: str, path: Path, copy: Path, compiler: Path) -> Path:
    """Leaves out ICU's tables of locales and encodings, which would be a third of the wheel.

    ICU then reports them as missing. libpsl would use them for cookies, SQLite for collation, and libxml2 for an
    encoding that iconv lacks; patchfeed asks for none of those.
    """
    if not soname.startswith("libicudata.so."):
        return Path(shutil.copyfile(path, copy))
    source = f"_Alignas(16) const char icudt{soname.rpartition('.')[2]}_dat[64] = {{0}};"
    subprocess.run([compiler, "-shared", "-fPIC", "-x", "c", "-", "-o", copy], input=source, text=True, check=True)
    return copy


def bundle_libraries(root: Path, environment: Path) -> dict[str, Path]:
    own = [path for path in root.rglob("*") if path.is_file() and is_elf(path)]
    libraries = needed_libraries(own, environment)
    sonames = {soname: private_soname(soname, path) for soname, path in libraries.items()}
    tools = environment / "bin" / "x86_64-conda-linux-gnu"
    nm = Path(f"{tools}-nm")
    renames = root.parent / "renames.txt"
    renames.write_text("".join(f"{name} {name}.pf\n" for name in private_symbols(libraries, nm)))

    folder = root / "patchfeed.libs"
    folder.mkdir()
    copies = [
        copy_library(soname, path, folder / sonames[soname], Path(f"{tools}-gcc")) for soname, path in libraries.items()
    ]
    for binary in own + copies:
        binary.chmod(0o755)
        run(f"{tools}-strip", "--strip-unneeded", binary)
        needed = set(run("patchelf", "--print-needed", binary).split()) & sonames.keys()
        private_libgcc = binary.name == sonames[LIBGCC] or takes_private_libgcc(binary, nm)
        if not private_libgcc:
            needed.discard(LIBGCC)
        changes = [word for soname in sorted(needed) for word in ("--replace-needed", soname, sonames[soname])]
        if binary in copies:
            changes += ["--set-soname", binary.name]
        folders = [folder] if binary in copies else [folder, root / "patchfeed" / "lib"]
        # An RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH, which clusters fill.
        rpath = ":".join(f"$ORIGIN/{os.path.relpath(other, binary.parent)}" for other in folders)
        run("patchelf", "--rename-dynamic-symbols", renames, binary)
        if changes:
            run("patchelf", *changes, binary)
        run("patchelf", "--force-rpath", "--set-rpath", rpath, binary)
        content = with_private_versions(binary.read_bytes(), b"CXXABI|GLIBCXX|ZLIB" + b"|GCC" * private_libgcc)
        binary.write_bytes(without_prefix(content, os.fsencode(environment)))
    return libraries


def is_plain_gpl(licence: str) -> bool:
    """Whether an SPDX expression leaves no choice but the GPL or the AGPL, with no exception."""

    def is_gpl(term: str) -> bool:
        return bool(re.match(r"\W*A?GPL", term)) and " WITH " not in term

    return any(all(map(is_gpl, re.split(" OR | or ", part))) for part in licence.split(" AND "))


def packages_in(environment: Path) -> dict[str, Package]:
    records = (json.loads(path.read_text()) for path in (environment / "conda-meta").glob("*.json"))
    return {record["name"]: record for record in records}


def licence_texts(package: Package, pattern: str = "*") -> dict[str, Path]:
    folder = Path(package["extracted_package_dir"]) / "info" / "licenses"
    return {str(path.relative_to(folder)): path for path in folder.rglob(pattern) if path.is_file()}


def add_licences(folder: Path, libraries: dict[str, Path], environment: Path) -> None:
    packages = packages_in(Path(sys.prefix)) | packages_in(environment)
    owners = {file: name for name, package in packages_in(environment).items() for file in package["files"]}
    names = {owners[str(path.relative_to(environment))] for path in libraries.values()}
    index = ["Each of these is conda-forge's package of that name and build, whose recipe names its source.", ""]
    for name in sorted(names.union(HEADER_ONLY)):
        package = packages[name]
        licence = package.get("license") or sys.exit(f"{name} names no licence")
        if is_plain_gpl(licence):
            sys.exit(f"{name} is under {licence}, and may not be bundled; choose another build in environment.yml")
        texts = licence_texts(package)
        texts |= {Path(file).name: environment / file for file in package["files"] if INSTALLED_TEXT.match(file)}
        for other, pattern in TEXT_ELSEWHERE.get(name, {}).items():
            texts |= {f"{other}/{file}": path for file, path in licence_texts(packages[other], pattern).items()}
        if not texts and licence not in PUBLIC_DOMAIN:
            sys.exit(f"{name} comes without the text of its licence; add it to TEXT_ELSEWHERE, or refill conda's cache")
        for relative, path in texts.items():
            (folder / name / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name / relative)
        index.append(f"{name} {package['version']} {package['build']}: {licence}")

    nanobind = importlib.metadata.distribution("nanobind")
    (folder / "nanobind").mkdir()
    (folder / "nanobind" / "LICENSE").write_text(nanobind.read_text("licenses/LICENSE") or sys.exit("no licence"))
    robin_map = Path(str(nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h"))).read_text()
    (folder / "nanobind" / "LICENSE.robin_map").write_text(robin_map[: robin_map.index("*/") + 2] + "\n")
    index += ["", "From PyPI:", "", "nanobind, with tsl::robin_map: BSD-3-Clause AND MIT"]
    shutil.copyfile(Path(__file__).with_name("notices.txt"), folder / "NOTICES.txt")
    (folder / "INDEX.txt").write_text("\n".join(index) + "\n")


def bundle(wheel: Path, environment: Path, out: Path) -> Path:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("wheel", "unpack", "--dest", scratch, wheel)
        (root,) = scratch.iterdir()
        libraries = bundle_libraries(root, environment)
        add_licences(next(root.glob("*.dist-info")) / "licenses" / "bundled", libraries, environment)
        run("wheel", "pack", "--dest-dir", scratch, root)
        tagged = scratch / "tagged"
        run("auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "-w", tagged, *scratch.glob("*.whl"))
        (result,) = tagged.iterdir()
        if result.stat().st_size > MOST_BYTES:
            sys.exit(f"{result.name} has {result.stat().st_size} bytes, more than {MOST_BYTES}")
        out.mkdir(exist_ok=True)
        return Path(shutil.move(result, out / result.name))


if __name__ == "__main__":
    print(bundle(*(Path(word).resolve() for word in sys.argv[1:4])))
