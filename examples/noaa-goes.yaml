# GOES imagery, band 13, in a directory for each hour of each day of the year.
# An hour's last scans land after it ends, so the hour before is listed too.
hosts:
  goes:
    type: acquisition
    url: s3://noaa-goes19
    acquisition_frequency: 30s
    directory: |
      [dateformat=yyyy/DDD/HH]/ABI-L1b-RadC/$date/{OR_ABI-L1b-RadC-M6C13_.*\.nc}
      [dateformat=yyyy/DDD/HH;datedelta=-1h]/ABI-L1b-RadC/$date/{OR_ABI-L1b-RadC-M6C13_.*\.nc}
    properties:
      acquisition.priority: 10
      acquisition.lifetime: 3h
destinations:
  GOES:
    type: Time Critical
    hosts: {goes: 0}
    properties:
      scheduler.order: newest
