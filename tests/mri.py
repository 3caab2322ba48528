"""The real MRI that the examples read."""

from pathlib import Path

import pytest

TEMPLATES = Path("/usr/share/mricron/templates")

needs_mri = pytest.mark.skipif(not TEMPLATES.exists(), reason="the MRI comes from Debian's package mricron-data")
