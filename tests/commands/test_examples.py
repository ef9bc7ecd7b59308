"""Each example, pointed at a local tree of its feed's shape, just before and just after midnight."""

import os
import time
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from rules.catalogue.file import read_catalogue

EXAMPLES = Path(__file__).parents[2] / "examples"
BEFORE, AFTER = (datetime.fromisoformat(t).timestamp() for t in ("2026-12-31T23:50Z", "2027-01-01T00:30Z"))

OPER = "forecasts/{0}/{1}z/ifs/0p25/oper/{0}{1}0000-6h-oper-fc.{2}".format
GFS = "gfs.{0}/{1}/atmos/gfs.t{1}z.pgrb2.0p25.f006{2}".format
GOES = "ABI-L1b-RadC/{}/OR_ABI-L1b-RadC-M6C{}_G19_s{}.nc".format
ICON = "weather/nwp/icon-eu/grib/00/t_2m/icon-eu_{}00_006_T_2M.grib2.bz2".format
RADAR = "SL.us008001/DF.of/DC.radar/DS.p94r0/SI.ktlx/sn.{}".format

# For each file on the server: its target before midnight and after, or None when it isn't selected.
FEEDS = {
    "ecmwf-open-data": {
        OPER("20261230", "12", "grib2"): ("20261230120000-6h-oper-fc.grib2", None),
        OPER("20261231", "18", "grib2"): ("20261231180000-6h-oper-fc.grib2",) * 2,
        OPER("20261231", "18", "index"): (None, None),
        OPER("20270101", "00", "grib2"): (None, "20270101000000-6h-oper-fc.grib2"),
    },
    "noaa-gfs": {
        GFS("20261231", "00", ""): ("20261231/gfs.t00z.pgrb2.0p25.f006", None),
        GFS("20261231", "18", ""): ("20261231/gfs.t18z.pgrb2.0p25.f006",) * 2,
        GFS("20261231", "18", ".idx"): (None, None),
        GFS("20270101", "00", ""): (None, "20270101/gfs.t00z.pgrb2.0p25.f006"),
    },
    "noaa-goes": {
        GOES("2026/365/22", "13", 1): ("OR_ABI-L1b-RadC-M6C13_G19_s1.nc", None),
        GOES("2026/365/23", "13", 2): ("OR_ABI-L1b-RadC-M6C13_G19_s2.nc",) * 2,
        GOES("2026/365/23", "01", 2): (None, None),
        GOES("2027/001/00", "13", 3): (None, "OR_ABI-L1b-RadC-M6C13_G19_s3.nc"),
    },
    "dwd-icon": {
        ICON("20261231"): ("t_2m/icon-eu_2026123100_006_T_2M.grib2.bz2", None),
        ICON("20270101"): (None, "t_2m/icon-eu_2027010100_006_T_2M.grib2.bz2"),
    },
    "nws-radar": {
        RADAR("0250"): (f"ktlx/{int(BEFORE - 5.5 * 3600)}000.nids", None),
        RADAR("last"): (None, None),
    },
}


@pytest.mark.parametrize("example", sorted(path.stem for path in EXAMPLES.glob("*.yaml")))
def test_an_example_selects_its_feed_s_files_across_midnight(offline, write, tmp_path, monkeypatch, example):
    text = (EXAMPLES / f"{example}.yaml").read_bytes()
    assert read_catalogue(text)[1] == []
    catalogue = yaml.safe_load(text)
    next(iter(catalogue["hosts"].values()))["url"] = f"file://{tmp_path}/server"
    offline.apply(catalogue["hosts"], catalogue["destinations"])
    for path in FEEDS[example]:
        os.utime(write(f"server/{path}"), (0, BEFORE - 5.5 * 3600))
    for moment, now in enumerate([BEFORE, AFTER]):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        listed = offline.json("discover", next(iter(catalogue["destinations"])), "--dry-run")
        expected = {f"/{path}": targets[moment] for path, targets in FEEDS[example].items() if targets[moment]}
        assert {entry["path"]: entry["target"] for entry in listed if entry["selected"]} == expected
