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
    description: Takes back what dead processes held, expires and purges files, and repairs Prefect's objects.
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

  - name: tradewind
    entrypoint: flows.control.control
    description: Hold, stop, release, flush, reconfigure or clean a Destination; start or stop its discovery.
    tags: [tradewind]
    work_pool: {name: tradewind}

  - name: tradewind
    entrypoint: flows.transfers.transfers
    description: Requeue, cancel, prioritize, reschedule or extend the transfers that match a search.
    tags: [tradewind]
    work_pool: {name: tradewind}

  - name: tradewind
    entrypoint: flows.submit.submit
    description: Queue a file or a directory tree that is on the Mover.
    tags: [tradewind]
    work_pool: {name: tradewind}

  - name: tradewind
    entrypoint: flows.report.report
    description: The Destination list, or one Destination's Hosts and queue, or why a file is waiting, as an artifact.
    tags: [tradewind]
    work_pool: {name: tradewind}

  - name: tradewind
    entrypoint: flows.apply.apply
    description: Check a catalogue, and make the Hosts and Destinations that it names match it.
    tags: [tradewind]
    work_pool: {name: tradewind}

  - name: tradewind
    entrypoint: flows.host.host
    description: Disable or enable a Host, for every Destination.
    tags: [tradewind]
    work_pool: {name: tradewind}
