import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def stations(tmp_path, rng):
    lat, lon = rng.uniform(50, 60, 300), rng.uniform(170, 190, 300)
    depth = 50 + 10 * np.sin(lon / 4) + lat + 0.1 * rng.standard_normal(300)
    depth[10], depth[40] = np.nan, depth[40] + 8
    names = [f"=S{number}" for number in range(300)]
    frame = pd.DataFrame({"name": names, "lat": lat, "lon": (lon + 180) % 360 - 180, "depth": depth})
    frame.to_csv(path := tmp_path / "stations.csv", index=False)
    return f"check {path} --inputs lon,lat --targets depth --drop-missing --geometry sphere"


def test_check_lists_the_suspects_by_their_rows_in_the_file(cli, stations, tmp_path):
    facts = cli.json(stations, "-o", tmp_path / "out.csv", "--plot", tmp_path / "map.png")
    (suspect,) = facts["suspects"]
    assert suspect["row"] == 42  # the header is row 1, and the dropped row still counts
    assert suspect["residual"] == pytest.approx(8, abs=0.5)
    assert facts["rmse"]["depth"] == pytest.approx(0.1, rel=0.4)
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.name[table.depth_suspect == 1].tolist() == ["'=S40"]
    np.testing.assert_allclose(table.depth - table.depth_predicted, table.depth_residual, atol=1e-9)
    assert (tmp_path / "map.png").stat().st_size > 10_000
    assert "\n 42 " in cli.ok(stations).out


def test_check_refuses_an_output_before_any_work(cli, stations, tmp_path):
    assert "the suffix must be one of" in cli.error(stations, "-o", tmp_path / "out.tif")
    assert "stations.csv" in cli.error(stations, "-o", tmp_path / "stations.csv")
