"""stalling_mount.py FOLDER MOUNT GATE: shows FOLDER at MOUNT through FUSE. Reads hang while the file GATE exists."""

import os
import sys
import time

import mfusepy

folder, mount, gate = sys.argv[1:]


class Stalling(mfusepy.Operations):
    use_ns = True

    def getattr(self, path, fh=None):
        status = os.stat(folder + path)
        return {"st_mode": status.st_mode, "st_size": status.st_size, "st_mtime": status.st_mtime_ns, "st_nlink": 1}

    def readdir(self, path, fh):
        return os.listdir(folder + path)

    def read(self, path, size, offset, fh):
        while os.path.exists(gate):
            time.sleep(0.02)
        with open(folder + path, "rb") as file:
            return os.pread(file.fileno(), size, offset)


mfusepy.FUSE(Stalling(), mount, foreground=True, ro=True)
