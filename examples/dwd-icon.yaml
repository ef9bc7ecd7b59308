# DWD's ICON-EU: very many small files. The directory is reused, and holds two runs for a while,
# so the pattern names today's.
hosts:
  dwd:
    type: acquisition
    url: https://opendata.dwd.de
    acquisition_frequency: 1m
    max_connections: 8
    directory: |
      [target=t_2m/]/weather/nwp/icon-eu/grib/00/t_2m/{.*_$date[dateformat=yyyyMMdd]00_\d{3}_.*\.grib2\.bz2}
      [target=tot_prec/]/weather/nwp/icon-eu/grib/00/tot_prec/{.*_$date[dateformat=yyyyMMdd]00_\d{3}_.*\.grib2\.bz2}
  forecasters:
    type: dissemination
    url: sftp://feeds@sftp.example.org
    credentials: forecasters
    directory: /incoming/$destination[name]/
  archive:
    type: dissemination
    url: file:///data/archive
    directory: $date/
destinations:
  ICON-EU:
    type: Time Critical
    max_connections: 8
    hosts: {dwd: 0, forecasters: 1}
    aliases:
      ICON-ARCHIVE: (.= t_2m/) priority=80
  ICON-ARCHIVE:
    hosts: {archive: 1}
