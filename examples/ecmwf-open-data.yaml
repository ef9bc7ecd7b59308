# ECMWF open data: a few large files for each run, in a directory named by the run's date.
# The 18z run appears after midnight, in yesterday's directory, so that one is listed too.
hosts:
  ecmwf:
    type: acquisition
    url: https://data.ecmwf.int
    acquisition_frequency: 5m
    directory: |
      $(js:
        var lines = [];
        for (const day of ["$date", "$date[datedelta=-1d]"])
          for (const run of ["00", "06", "12", "18"])
            lines.push("/forecasts/" + day + "/" + run + "z/ifs/0p25/oper/{.*-oper-fc\\.grib2}");
        return lines.join("\n");
      )
    properties:
      acquisition.metadata: date=$name[0..8],time=$name[8..10],stream=oper,type=fc
destinations:
  ECMWF-OPER:
    type: Acquisition
    hosts: {ecmwf: 0}
