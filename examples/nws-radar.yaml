# A radar's ring of 251 names, each rewritten about once a day; sn.last repeats one of them.
# The time goes into the target, so that a new sweep doesn't replace an old one.
hosts:
  tgftp:
    type: acquisition
    url: ftp://tgftp.nws.noaa.gov
    acquisition_frequency: 2m
    max_connections: 2
    directory: |
      [fileage<6h;filesize>0;target=ktlx/$timestamp.nids]/SL.us008001/DF.of/DC.radar/DS.p94r0/SI.ktlx/{sn\.\d{4}}
destinations:
  RADAR:
    type: Acquisition
    hosts: {tgftp: 0}
