import re

import jsonschema
import pytest
import yaml
from programs import REPO, run, write_spec
from scans import nnunet, nnunet_spec, run_json


@pytest.fixture(scope="module")
def validator():
    schema = run_json("schema")
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_it_carries_the_definitions_comments(validator):
    assert validator.schema["properties"]["batch"]["description"] == "Rows in a batch of one rank. Default 1."


def test_the_documented_specs_are_valid(validator, tmp_path):
    pages = "".join(page.read_text() for page in [REPO / "README.md", *REPO.glob("docs/*.md")])
    specs = [text for text in re.findall(r"```yaml\n(.*?)```", pages, re.S) if text.startswith("sources:")]
    assert len(specs) >= 3
    specs += [(REPO / "examples/reference.yaml").read_text(), run("init", nnunet(tmp_path, ["a"])).stdout]
    for text in specs:
        validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("change", "is_valid"),
    [
        ({"augment": "nnunet"}, True),
        ({"augment": ["nnunet", {"flip": {"axes": 1}}, {"rotate": {"degrees": [-5, 5]}}]}, True),
        ({"sampler": {"region": [[0, 9], None, [None, 4], {"low": 1}]}}, True),
        ({"subjects": {"ids": [7, "a"], "where": {"ok": True}}}, True),
        ({"sources": {"a": {"path": ["x", "y"], "remap": {"4": 3}, "nodata": -1.5}}}, True),
        ({"fields": {"a": {"normalize": "zscore", "fill": None}}}, True),
        ({"batch": 128.0}, True),
        ({"parts": {"val": {"batch": 1, "augment": []}}}, True),
        ({"parts": {"val": {"parts": {}}}}, False),
        ({"parts": {"val": {"defaults": ["batch"]}}}, False),
        ({"btach": 1}, False),
        ({"batch": 1.5}, False),
        ({"seed": -1}, False),
        ({"augment": "nnUNet"}, False),
        ({"augment": [{"flip": {"q": 1}}]}, False),
        ({"sampler": {"kind": "random"}}, False),
        ({"sampler": {"region": [[1, 2, 3]]}}, False),
        ({"fields": {"a": {"size": 64}}}, False),
        ({"fields": {"a": {"squeeze": 3}}}, False),
        ({"sources": {"a": "x.npy"}}, False),
    ],
)
def test_it_agrees_with_the_parser(validator, tmp_path, change, is_valid):
    spec = nnunet_spec(**change)
    assert validator.is_valid(spec) == is_valid
    # There is no data, so all fail; but only the parser's messages start with a line.
    [problem] = run_json("check", write_spec(tmp_path, spec), status=1)["problems"]
    assert ("job.json:1: " not in problem["message"]) == is_valid
