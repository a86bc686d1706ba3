"""The files that surveyors have: point clouds, layers of points, and workbooks."""

import datetime
import gzip
import json
import re
import sys
import zipfile

import geopandas
import laspy
import numpy as np
import openpyxl
import pyproj
import pytest
import shapely
import xlsxwriter

from gpukern.io.read import many, table
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples, sample_batches
from gpukern.io.read.sources import open_table

XYZ = np.random.default_rng(0).integers(0, 4000, (300, 3)) / 4 + [500_000, 5_600_000, 0]
CLASSES = np.arange(300) % 3 + 1


def read(path, inputs=(), targets=(), **options):
    return read_samples(path, Roles(inputs, targets), ReadOptions(**options))


def numbers(samples):
    return np.hstack([samples.points, samples.values])


def save_cloud(path, point_format=6, crs="EPSG:32633"):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.01] * 3, [500_000, 5_600_000, 0]
    header.add_crs(pyproj.CRS(crs))
    cloud = laspy.LasData(header)
    cloud.xyz, cloud.classification, cloud.intensity = XYZ, CLASSES, np.arange(300)
    cloud.write(path)
    return cloud


def save_layer(path, shapes=None, crs=32633, layer=None, **attributes):
    shapes = shapely.points(XYZ) if shapes is None else shapes
    geopandas.GeoDataFrame(attributes, geometry=shapes, crs=crs).to_file(path, layer=layer)


def save_book(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in (sheets or {"Data": [list("xyz"), *XYZ.tolist()]}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


WRITERS = {
    "a.las": lambda path: save_cloud(path, 3),
    "a.laz": save_cloud,
    "a.gpkg": save_layer,
    "a.shp": save_layer,
    "a.geojson": save_layer,
    "a.parquet": lambda path: (
        geopandas.GeoSeries(shapely.points(XYZ), crs=32633).to_frame("g").to_parquet(path)
    ),
    "a.xlsx": save_book,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_x_y_and_z_with_no_flags_and_names_its_crs(tmp_path, name):
    WRITERS[name](tmp_path / name)
    samples = read(tmp_path / name)
    np.testing.assert_allclose(numbers(samples), XYZ, rtol=1e-15)
    assert (samples.legend.inputs, samples.legend.targets) == (["x", "y"], ["z"])
    assert samples.legend.crs == (None if name == "a.xlsx" else "EPSG:32633")


@pytest.mark.parametrize("share", [0, 0.1, 0.9])
@pytest.mark.parametrize("name", [*WRITERS, "a.dbf"])
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, name, share):
    main = tmp_path / name.replace("dbf", "shp")
    save_layer(main, depth=XYZ[:, 2]) if main.suffix == ".shp" else WRITERS[name](main)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=re.escape(main.name)):
        read(main, targets=["depth"] * (main.suffix == ".shp"))


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("a.laz", "laspy", "las"), ("a.gpkg", "pyogrio", "vector"), ("a.xlsx", "openpyxl", "excel")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, package, extra):
    (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        read(tmp_path / name)


@pytest.mark.parametrize("option", [{"sheet": "a"}, {"layer": "a"}, {"classes": 2}])
def test_an_option_of_another_format_is_refused(tmp_path, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}` applies to"):
        read(tmp_path / "a.csv", **option)


def test_an_option_for_text_says_that_it_does_nothing_for_another_format(tmp_path):
    save_cloud(tmp_path / "a.las")
    with pytest.warns(UserWarning, match=r"`delimiter=.* no effect with .*a\.las"):
        read(tmp_path / "a.las", delimiter=";")


class TestPointClouds:
    @pytest.mark.parametrize("name", ["a.las", "a.laz"])
    def test_classes_are_chosen_a_chunk_at_a_time(self, tmp_path, monkeypatch, name):
        save_cloud(tmp_path / name)
        monkeypatch.setattr(table, "BATCH_BYTES", 3000)
        parts = list(
            sample_batches(tmp_path / name, Roles(targets=["intensity"]), ReadOptions(classes=(2, 3)))
        )
        assert len(parts) == 3
        np.testing.assert_array_equal(np.vstack([p.values for p in parts])[:, 0], np.flatnonzero(CLASSES > 1))

    def test_a_class_that_is_absent_is_refused_with_those_present(self, tmp_path):
        save_cloud(tmp_path / "a.las")
        with pytest.raises(ValueError, match="no point is of class 9; its classes are 1, 2, 3"):
            read(tmp_path / "a.las", classes=9)

    def test_withheld_points_are_left_out(self, tmp_path):
        cloud = save_cloud(tmp_path / "a.las")
        cloud.withheld = CLASSES == 1
        cloud.write(tmp_path / "a.las")
        np.testing.assert_allclose(numbers(read(tmp_path / "a.las")), XYZ[CLASSES != 1], rtol=1e-15)

    def test_a_cut_between_two_points_is_noticed(self, tmp_path):
        save_cloud(tmp_path / "a.las")
        (tmp_path / "a.las").write_bytes((tmp_path / "a.las").read_bytes()[:-30])
        with pytest.raises(ValueError, match="299 of its 300 points"):
            read(tmp_path / "a.las")


class TestLayers:
    POINTS = shapely.points([[1, 2], [3, 4]])

    def test_the_only_layer_of_points_needs_no_name(self, tmp_path):
        path = tmp_path / "a.gpkg"
        save_layer(path, [shapely.box(0, 0, 1, 1)], 4326, "Area")
        save_layer(path, self.POINTS, 4326, "Wells", name=["a", "b"], ID=[1, 2], depth=[5, 6])
        assert numbers(read(path)).tolist() == [[1, 2, 5], [3, 4, 6]]
        save_layer(path, self.POINTS, 4326, "Springs", flow=[7, 8])
        assert numbers(read(path, layer="springs")).tolist() == [[1, 2, 7], [3, 4, 8]]
        with pytest.raises(ValueError, match="'Area', 'Wells', 'Springs'; choose with `layer`"):
            read(path)
        with pytest.raises(ValueError, match="row 1 is a Polygon, and not a point"):
            read(path, targets=["y"], inputs=["x"], layer="Area")

    def test_a_multipoint_gives_its_parts_and_no_shape_is_a_missing_value(self, tmp_path):
        shapes = [shapely.MultiPoint(self.POINTS), None, shapely.Point(), shapely.Point(5, 6)]
        save_layer(tmp_path / "a.gpkg", shapes, 4326, v=[1, 2, 3, 4])
        with pytest.raises(ValueError, match="row 2 has no value in column 'x'"):
            read(tmp_path / "a.gpkg")
        samples = read(tmp_path / "a.gpkg", drop_missing=True)
        assert (numbers(samples).tolist(), samples.left_out["dropped"]) == (
            [[1, 2, 1], [3, 4, 1], [5, 6, 4]],
            2,
        )

    def test_x_and_y_are_the_shapes_but_an_attribute_called_z_keeps_its_name(self, tmp_path):
        save_layer(tmp_path / "a.gpkg", shapely.force_3d(self.POINTS, 9), 4326, x=[0, 0], z=[5, 6])
        assert numbers(read(tmp_path / "a.gpkg")).tolist() == [[1, 2, 5], [3, 4, 6]]
        assert numbers(read(tmp_path / "a.gpkg", ["x_2"], ["geometry_z"])).tolist() == [[0, 9], [0, 9]]

    @pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
    def test_heights_that_are_all_0_are_no_target(self, tmp_path, name):
        flat = shapely.force_3d(self.POINTS, 0)
        save_layer(tmp_path / name, flat, 4326, zinc=[5, 6])
        assert numbers(read(tmp_path / name)).tolist() == [[1, 2, 5], [3, 4, 6]]
        assert read(tmp_path / name, targets=["z"]).values.tolist() == [[0], [0]]
        save_layer(tmp_path / name, flat, 4326, Z=[0, 0], zinc=[5, 6])
        assert read(tmp_path / name).legend.targets == ["zinc"]
        save_layer(tmp_path / name, flat, 4326, zinc=[5, 6], lead=[7, 8])
        with pytest.raises(ValueError, match="choose with `inputs` and `targets`"):
            read(tmp_path / name)

    def test_heights_that_are_0_for_a_whole_batch_and_then_vary_are_the_target(self, tmp_path):
        xyz = np.zeros((70_000, 3))
        xyz[-1] = 1
        geopandas.GeoDataFrame({"year": xyz[:, 0]}, geometry=shapely.points(xyz)).to_parquet(
            tmp_path / "a.pq"
        )
        samples = read(tmp_path / "a.pq")
        assert (samples.legend.targets, len(samples.values)) == (["z"], 70_000)

    @pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
    @pytest.mark.parametrize("crs", ["EPSG:4326", None])
    def test_geoparquet_is_a_layer(self, tmp_path, encoding, crs):
        frame = geopandas.GeoDataFrame({"v": [5, 6]}, index=[7, 3], geometry=self.POINTS, crs=crs)
        frame.to_parquet(tmp_path / "a.parquet", geometry_encoding=encoding, write_covering_bbox=True)
        samples = read(tmp_path / "a.parquet")
        assert (numbers(samples).tolist(), samples.legend.crs) == ([[1, 2, 5], [3, 4, 6]], crs)

    def test_geoparquet_of_polygons_is_a_plain_table(self, tmp_path):
        frame = geopandas.GeoDataFrame({"x": [7, 8], "v": [5, 6]}, geometry=shapely.buffer(self.POINTS, 1))
        frame.to_parquet(tmp_path / "a.parquet")
        assert numbers(read(tmp_path / "a.parquet", ["x"], ["v"])).tolist() == [[7, 5], [8, 6]]

    @pytest.mark.parametrize("number", [1.5, "1.5"])
    def test_numbers_among_text_are_read_from_compressed_geojson(self, tmp_path, number):
        features = [
            {"type": "Feature", "properties": {"v": v}, "geometry": json.loads(shapely.to_geojson(point))}
            for v, point in zip([number, "n/a"], self.POINTS, strict=True)
        ]
        content = json.dumps({"type": "FeatureCollection", "features": features})
        (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(content.encode()))
        samples = read(tmp_path / "a.geojson.gz", targets=["v"], drop_missing=True)
        assert (numbers(samples).tolist(), samples.legend.crs) == ([[1, 2, 1.5]], "EPSG:4326")

    def test_a_zipped_shapefile_is_read(self, tmp_path):
        save_layer(tmp_path / "a.shp")
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for part in parts:
                archive.write(part, part.name)
        np.testing.assert_array_equal(numbers(read(tmp_path / "a.zip")), XYZ)

    def test_a_model_finds_its_map_in_the_shapes_whatever_it_calls_them(self, tmp_path):
        save_layer(tmp_path / "a.gpkg", self.POINTS, 4326, depth=[5, 6])
        with open_table(tmp_path / "a.gpkg", ReadOptions()) as points:
            assert points.find_like(["depth", "lat", "lon"], range(3), {3}, "inputs") == [2, 1, 0]

    def test_files_in_two_crss_are_refused_until_they_are_projected(self, tmp_path):
        paths = [str(tmp_path / name) for name in ("a.laz", "b.gpkg")]
        save_cloud(paths[0])
        geopandas.GeoSeries(shapely.points(XYZ), crs=32633).to_crs(4326).to_file(paths[1])
        with pytest.raises(ValueError, match=r"is in EPSG:4326, but .* EPSG:32633; `to_crs`"):
            list(many.read_files(paths, Roles(), ReadOptions()))
        both = many.whole(many.read_files(paths, Roles(), ReadOptions(to_crs="EPSG:32633")), "")
        np.testing.assert_allclose(numbers(both), np.vstack([XYZ, XYZ]), rtol=0, atol=1e-6)

    def test_a_stated_crs_corrects_only_a_label_that_cannot_be_right(self, tmp_path):
        save_layer(tmp_path / "wrong.gpkg", crs=4326)
        save_layer(tmp_path / "right.gpkg")
        with pytest.raises(ValueError, match="cannot be in EPSG:4326"):
            read(tmp_path / "wrong.gpkg")
        assert read(tmp_path / "wrong.gpkg", crs="EPSG:32633").legend.crs == "EPSG:32633"
        with pytest.raises(ValueError, match="is in EPSG:32633, but `crs` says EPSG:32634"):
            read(tmp_path / "right.gpkg", crs="EPSG:32634")


class TestWorkbooks:
    def test_a_sheet_is_chosen_by_name_unless_the_others_have_no_numbers(self, tmp_path):
        path, rows = tmp_path / "a.xlsx", [["x", "v"], [1, 2]]
        save_book(path, Empty=[], Notes=[["Surveyed in 2024"]], May=rows)
        assert numbers(read(path)).tolist() == [[1, 2]]
        save_book(path, May=rows, June=[["x", "v"], [3, 4]])
        assert numbers(read(path, sheet="june")).tolist() == [[3, 4]]
        with pytest.raises(ValueError, match="'May', 'June'; choose with `sheet`"):
            read(path)
        with pytest.raises(ValueError, match="no sheet 'July'; its sheets are 'May', 'June'"):
            read(path, sheet="July")

    def test_a_table_laid_out_for_people_is_found_and_its_rows_keep_their_numbers(self, tmp_path):
        rows = [["Survey, May"], [], ["day", "x", "depth\n(m)"], [datetime.date(1970, 1, 2), 1.234, "5"], []]
        rows += [[datetime.datetime(1970, 1, 1, 6), 0.1 + 0.7, "#N/A"], [datetime.date(1970, 1, 3), 1e-20, 7]]
        save_book(tmp_path / "a.xlsx", Data=[[None, *row] for row in rows])
        samples = read(tmp_path / "a.xlsx", drop_missing=True)
        assert numbers(samples).tolist() == [[86400, 1.234, 5], [2 * 86400, 1e-20, 7]]
        assert samples.legend.times == (True, False)
        with pytest.raises(ValueError, match=r"a\.xlsx, sheet 'Data': row 6 has no value"):
            read(tmp_path / "a.xlsx")

    @pytest.mark.parametrize("mode", ["auto", "manual"])
    def test_a_formula_that_was_never_calculated_is_missing(self, tmp_path, mode):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            book.set_calc_mode(mode)
            sheet = book.add_worksheet()
            for number, row in enumerate(
                [["x", "idle", "array", "done"], [0, 0, 1, 1], [1, "=A3+1"], [2, "=7"]]
            ):
                sheet.write_row(number, 0, row)
            sheet.write_array_formula("C3:C4", "{=A3:A4+1}")
            sheet.write_formula("D3", "=A3-1", None, 0)
            sheet.write_formula("D4", "=A4-1", None, 1)
        with pytest.warns(UserWarning, match="4 formulas were never calculated"):
            kept = {
                name: numbers(read(tmp_path / "a.xlsx", ["x"], [name], drop_missing=True)).tolist()
                for name in ("idle", "array", "done")
            }
        assert kept == {"idle": [[0, 0]], "array": [[0, 1]], "done": [[0, 1], [1, 0], [2, 1]]}

    def test_a_formula_that_a_spreadsheet_found_to_be_0_is_0(self, tmp_path):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            book.calc_on_load = False  # as Excel saves it
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["x", "v"])
            sheet.write_row(1, 0, [1, "=A2-1"])
        assert numbers(read(tmp_path / "a.xlsx")).tolist() == [[1, 0]]
