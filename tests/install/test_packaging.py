"""What can be checked of the ways to install without building anything. tests/install/run does the rest."""

import re
import runpy

import pytest
import yaml
from programs import REPO

BUNDLE = runpy.run_path(str(REPO / "tools/bundle.py"))


@pytest.mark.parametrize(
    ("licence", "is_refused"),
    [
        ("GPL-2.0-or-later", True),
        ("AGPL-3.0-only", True),
        ("MIT AND GPL-2.0-only", True),
        ("(GPL-2.0-only OR GPL-3.0-only) AND MIT", True),
        ("GPL-2.0-only OR FTL", False),
        ("GPL-3.0-only WITH GCC-exception-3.1", False),
        ("LGPL-2.1-only or MPL-1.1", False),
    ],
)
def test_a_wheel_takes_no_library_under_the_plain_gpl(licence, is_refused):
    assert BUNDLE["is_plain_gpl"](licence) == is_refused


def test_the_builders_folder_leaves_a_library_and_nothing_moves():
    before = b"\1/tmp/builder/env/ssl:/tmp/builder/env/etc\0next\0"
    after = BUNDLE["without_prefix"](before, b"/tmp/builder/env")
    assert after.startswith(b"\1/nonexistent/ssl:/nonexistent/etc\0")
    assert after.index(b"next") == before.index(b"next")


def test_the_recipe_has_the_environments_libraries_and_the_projects_version():
    recipe = yaml.safe_load((REPO / "conda/recipe.yaml").read_text())
    libraries = re.search(r"# The libraries.*?\n(.*)  # For the tests", (REPO / "environment.yml").read_text(), re.S)[1]
    wanted = {re.sub("[ =]", "", library) for library in yaml.safe_load(libraries)}
    assert len(wanted) > 20
    assert wanted < {re.sub("[ =]", "", library) for library in recipe["requirements"]["host"]}
    assert f"project(patchfeed VERSION {recipe['context']['version']} " in (REPO / "CMakeLists.txt").read_text()
