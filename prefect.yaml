# The deployments that serve all Destinations. `tradewind up` installs them, and so does `prefect deploy --all`.
# Each Destination's own deployments come from the catalogue, through `tradewind apply`.
name: tradewind
prefect-version: 3.10.0
build: []
push: []
pull: []  # the flows are imported from the installed package

deployments:
  - name: tradewind
    entrypoint: flows.housekeeping.housekeeping
    description: Takes back what dead runs held, wakes waiting Destinations, expires and purges files, and repairs Prefect's objects.
    tags: [tradewind]
    work_pool: {name: tradewind}
    schedules:
      - interval: 60

  - name: tradewind
    entrypoint: flows.probe.probe
    description: Network Weather. Logs in to a Host and times it. On its schedule, it probes the Hosts that have `check`.
    tags: [tradewind]
    work_pool: {name: tradewind}
    schedules:
      - interval: 300
