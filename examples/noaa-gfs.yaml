# GFS on NOAA's public bucket. Names repeat every day, so the date goes into the target.
# The pattern leaves out the .idx file beside each one.
hosts:
  gfs:
    type: acquisition
    url: s3://noaa-gfs-bdp-pds
    acquisition_frequency: 2m
    directory: |
      [target=$dirdate/$name]/gfs.$date/00/atmos/{gfs\.t00z\.pgrb2\.0p25\.f\d{3}}
      [target=$dirdate/$name]/gfs.$date/12/atmos/{gfs\.t12z\.pgrb2\.0p25\.f\d{3}}
      [datedelta=-1d;target=$dirdate/$name]/gfs.$date/18/atmos/{gfs\.t18z\.pgrb2\.0p25\.f\d{3}}
      [target=$dirdate/$name]/gfs.$date/18/atmos/{gfs\.t18z\.pgrb2\.0p25\.f\d{3}}
destinations:
  GFS:
    type: Acquisition
    hosts: {gfs: 0}
