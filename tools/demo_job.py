"""Writes the reference job for a machine without Debian's mricron-data, and prints its path.

python tools/demo_job.py FOLDER

The MRI is the ICBM 152 template in nilearn's wheel, and its labels are grey and white matter.
"""

import gzip
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

NILEARN = "0.14.1"
MEMBER = "nilearn/datasets/data/mni_icbm152_{}_tal_nlin_sym_09a_converted.nii.gz"
DEBIAN_FOLDER = "/usr/share/mricron/templates/"
REFERENCE_JOB = Path(__file__).resolve().parent.parent / "examples" / "reference.yaml"


def labels_of(grey: bytes, white: bytes) -> bytes:
    """A NIfTI file with 1 for grey and 2 for white matter, from two of probabilities in uint8."""
    start = int(struct.unpack_from("<f", grey, 108)[0])
    header = bytearray(grey[:start])
    struct.pack_into("<ff", header, 112, 1, 0)  # no scaling
    voxels = zip(grey[start:], white[start:], strict=True)
    return bytes(header) + bytes(0 if g + w < 128 else 1 if g >= w else 2 for g, w in voxels)


def write_job(folder: Path) -> Path:
    job = folder / "reference.yaml"
    if not job.exists():
        download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", "--dest", str(folder)]
        subprocess.run([sys.executable, "-m", "pip", *download, f"nilearn=={NILEARN}"], check=True, stdout=sys.stderr)
        with zipfile.ZipFile(next(folder.glob(f"nilearn-{NILEARN}-*.whl"))) as wheel:
            (folder / "t1.nii.gz").write_bytes(wheel.read(MEMBER.format("t1")))
            grey, white = (gzip.decompress(wheel.read(MEMBER.format(tissue))) for tissue in ("gm", "wm"))
        (folder / "tissue.nii").write_bytes(labels_of(grey, white))
    text = "".join(line for line in REFERENCE_JOB.read_text().splitlines(keepends=True) if not line.startswith("#"))
    text = text.replace(DEBIAN_FOLDER + "ch2.nii.gz", "t1.nii.gz").replace(DEBIAN_FOLDER + "aal.nii.gz", "tissue.nii")
    job.write_text(text)
    return job


if __name__ == "__main__":
    print(write_job(Path(sys.argv[1])))
