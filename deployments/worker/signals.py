"""What a Mover tells its runs."""

import signal

STOP = signal.SIGTERM  # interrupt the lanes and requeue their files
MAKE_ROOM = signal.SIGUSR1  # other runs are waiting for a place on this Mover: don't linger
