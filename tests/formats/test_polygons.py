"""GeoJSON, against rasterio and Shapely."""

import gzip
import json

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from formats.conformance import assert_refused
from programs import MIB, Daemon, dump, run, write_spec
from rasterio.features import rasterize
from shapely import affinity

SHAPE = (300, 620)  # several tiles each way


def blobs(seed, count=70):
    """With holes and islands, some of them beyond the image's edge."""
    random = np.random.default_rng(seed)
    discs = shapely.buffer(
        shapely.points(random.uniform(-10, 1.05 * np.flip(SHAPE), (count, 2))),
        random.uniform(2, 30, count),
        quad_segs=20,
    )
    return [disc - affinity.scale(disc, 0.4, 0.6) | affinity.scale(disc, 0.1, 0.1) for disc in discs]


def feature(shape, **properties):
    return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}


def qupath(shape, name):
    return feature(shape, objectType="annotation", classification={"name": name, "color": [200, 0, 0]})


def collection(features, **members):
    return {"type": "FeatureCollection", "features": features, **members}


def spec_for(folder, content, image="image.npy", inner="", shape=SHAPE, **keys):
    if image == "image.npy":
        np.save(folder / image, np.zeros(shape, "u1"))
    (folder / "a.geojson").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    sources = {"image": {"path": image}, "label": {"path": "a.geojson" + inner, **keys}}
    fields = {name: {"source": name, "size": list(shape)} for name in sources}
    return write_spec(folder, {"sources": sources, "sampler": {"kind": "grid"}, "fields": fields})


def served(*arguments, **keys):
    return dump(spec_for(*arguments, **keys))["label"][0, 0]


def refusal(folder, *arguments, **keys):
    return run("dump", spec_for(folder, *arguments, **keys), "--out", folder / "out", status=1).stderr


def raster(folder, transform, crs):
    with rasterio.open(folder / "map.tif", "w", "GTiff", *SHAPE[::-1], 1, crs, transform, "uint8") as file:
        file.write(np.zeros((1, *SHAPE), "u1"))
    return "map.tif"


def test_qupath_classes_are_drawn_in_pixels(tmp_path):
    stroma, tumour = blobs(0), blobs(1)
    content = collection([qupath(each, "Tumor") for each in tumour] + [qupath(each, "Stroma") for each in stroma])
    expected = rasterize([(each, 1) for each in stroma] + [(each, 2) for each in tumour], SHAPE)
    np.testing.assert_array_equal(served(tmp_path, content), expected)
    np.testing.assert_array_equal(
        served(tmp_path, content, classes={"Stroma": 7, "*": 0}), 7 * rasterize(stroma, SHAPE)
    )


def test_patches_agree_with_the_whole(tmp_path):
    shapes = blobs(2, 200)
    spec = json.loads(spec_for(tmp_path, [feature(each) for each in shapes]).read_text())
    spec["sampler"] = {"kind": "uniform", "samples": 40, "mask": "label"}
    for field in spec["fields"].values():
        field["size"] = [33, 47]
    batch = dump(write_spec(tmp_path, spec))
    rows, columns = np.indices(SHAPE) + 0.5
    expected = shapely.contains_xy(shapely.union_all(shapes), columns, rows)
    for patch, (y, x) in zip(batch["label"][:, 0], batch["center"], strict=True):
        assert expected[y, x]
        np.testing.assert_array_equal(patch, np.pad(expected, 50)[y + 34 : y + 67, x + 27 : x + 74])


def test_corners_on_whole_pixels_tie_as_in_gdal(tmp_path):
    corners = np.random.default_rng(0).integers(0, 290, (60, 1, 2)) + np.random.default_rng(1).integers(
        0, 12, (60, 3, 2)
    )
    shapes = [each for each in shapely.polygons(corners) if each.area > 0]
    np.testing.assert_array_equal(served(tmp_path, [feature(each) for each in shapes]), rasterize(shapes, SHAPE))


def test_files_as_people_save_them(tmp_path):
    shapes = blobs(3, 5)
    features = [qupath(each, 'a "NaN" \\') for each in shapes]
    features[0]["properties"]["measurements"] = {"mean": float("nan"), "least": -float("inf")}
    features[1]["nucleusGeometry"] = shapely.geometry.mapping(shapely.box(0, 0, 99, 99))
    others = [
        qupath(shapely.MultiLineString([[(0, 0), (90, 0), (0, 90)]]), "ruler"),
        {"type": "Feature", "geometry": None},
    ]
    for content in [
        features + others,
        json.dumps(collection(features + others), sort_keys=True, indent=1).encode("utf-8-sig"),
        gzip.compress(json.dumps(features).encode()),
        shapely.geometry.mapping(shapely.force_3d(shapely.union_all(shapes), 5)),
        feature(shapely.GeometryCollection([shapely.Point(1, 1), *shapes])),
    ]:
        np.testing.assert_array_equal(served(tmp_path, content), rasterize(shapes, SHAPE))
    for empty in [[], collection([])]:
        assert not served(tmp_path, empty).any()


def test_qupath_planes_are_slices(tmp_path):
    features = [qupath(shapely.box(1, 2, 5 + z, 7), "cell") for z in range(3)]
    features[1]["geometry"]["plane"] = {"c": -1, "z": 3, "t": 0}
    expected = np.zeros((4, 9, 9))
    expected[0, 2:7, 1:7] = expected[3, 2:7, 1:6] = 1
    np.testing.assert_array_equal(served(tmp_path, features, shape=(4, 9, 9)), expected)


@pytest.mark.parametrize(
    ("transform", "crs", "name"),
    [
        (rasterio.Affine(10, 0, 500_000, 0, -10, 4_100_000), "EPSG:32633", "urn:ogc:def:crs:EPSG::32633"),
        (rasterio.Affine(8, 3, 500_000, 2, -9, 4_100_000), "EPSG:32633", None),
        (rasterio.Affine(1e-4, 0, 14.5, 0, -1e-4, 46.25), "EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"),
        (rasterio.Affine(1e-4, 0, 14.5, 0, -1e-4, 46.25), "EPSG:4326", None),
    ],
)
def test_map_coordinates_go_by_the_rasters_place(tmp_path, transform, crs, name):
    shapes = [affinity.affine_transform(each, transform.to_shapely()) for each in blobs(4)]
    features = [feature(each, code=10 * n, use="ab"[n % 2]) for n, each in enumerate(shapes)]
    content = collection(features, **{"crs": {"type": "name", "properties": {"name": name}}} if name else {})
    image = raster(tmp_path, transform, crs)
    for inner, burnt in [
        ("", shapes),
        (":/code", [(each, 10 * n) for n, each in enumerate(shapes)]),
        (":/use", [(each, n + 1) for n in range(2) for each in shapes[n::2]]),
    ]:
        np.testing.assert_array_equal(
            served(tmp_path, content, image, inner), rasterize(burnt, SHAPE, transform=transform)
        )


def test_polygons_of_another_place_are_refused(tmp_path):
    image = raster(tmp_path, rasterio.Affine(10, 0, 500_000, 0, -10, 4_100_000), "EPSG:32633")
    degrees = [feature(shapely.box(14, 46, 15, 47))]
    named = collection(degrees, crs={"type": "name", "properties": {"name": "EPSG:3857"}})
    assert "ogr2ogr -t_srs EPSG:32633" in refusal(tmp_path, degrees, image)
    assert "are in EPSG:3857" in refusal(tmp_path, named, image)
    assert "no place on a map" in refusal(tmp_path, named)
    assert "at that level" in refusal(tmp_path, [qupath(shapely.box(100, 100, 2000, 900), "Tumor")])


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1,', "cut off"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1, NaN], [1, 1]]]}', "not finite"),
        ('{"type": "Polygon", "coordinates": [[0, 0], [1, 0], [1, 1]]}', "nested"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1], [1, 1]]]}', "nested"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1]], [5, 5]]}', "nested"),
        ('{"type": "MultiPoint", "coordinates": [[0, 0], [1, 0], [1, 1]]}', "only points or lines"),
        ('{"type": "Feature", "a": ' + "[" * 70, "more than 64 deep"),
        ('{"type": "Feature", "a": "' + "a" * 2**21, "more than 1"),
    ],
    ids=range(8),
)
def test_faulty_files_are_named(tmp_path, content, phrase):
    (tmp_path / "a.json").write_text(content)
    assert_refused(tmp_path / "a.json", "a.json", phrase)


def test_an_unknown_property_lists_the_others(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(feature(shapely.box(0, 0, 1, 1), landuse="forest")))
    assert_refused(f"{tmp_path}/a.json:/use", "property use", "landuse")


def test_a_slides_polygons_are_drawn_only_where_they_are_read(tmp_path):
    side = 200_000
    tifffile.imwrite(tmp_path / "big.tif", shape=(side, side), dtype="u1", bigtiff=True)
    disc = shapely.Point(side / 2, side / 2).buffer(side / 3, quad_segs=5000)
    spec = json.loads(spec_for(tmp_path, [qupath(disc, "Tumor")], "big.tif", shape=(64, 64)).read_text())
    y, x = side // 2 + 40_000, side // 2 + 53_333
    (tmp_path / "points.csv").write_text(f"id,y,x\nbig,{y},{x}\n")
    spec["sampler"] = {"kind": "points", "path": "points.csv"}
    expected = rasterize([disc], (64, 64), transform=rasterio.Affine.translation(x - 32, y - 32))
    assert 0.3 < expected.mean() < 0.7
    np.testing.assert_array_equal(dump(write_spec(tmp_path, spec), "--memory", "96MiB")["label"][0, 0], expected)


def test_polygons_that_outgrow_the_budget_are_parsed_again(tmp_path):
    count = 10
    for number in range(count):
        np.save(tmp_path / f"{number}.npy", np.zeros((12, 12), "u1"))
        ring = "[0,0]," * 250_000 + f"[{number + 1},0],[{number + 1},9],[0,9]"
        (tmp_path / f"{number}.geojson").write_text(f'{{"type": "Polygon", "coordinates": [[{ring}]]}}')
    sources = {"image": {"path": "{id}.npy"}, "label": {"path": "{id}.geojson"}}
    fields = {name: {"source": name, "size": [12, 12]} for name in sources}
    spec = write_spec(tmp_path, {"sources": sources, "sampler": {"kind": "grid"}, "fields": fields})
    with Daemon(tmp_path, "--memory", "72MiB", "--threads", 1) as daemon:
        labels = dump(spec, "--address", daemon.address)["label"]
        assert daemon.peak_rss() < 72 * MIB
    assert labels.sum((1, 2, 3)).tolist() == [9 * (number + 1) for number in range(count)]
