"""Host Properties that say what to acquire."""

from pydantic import Field

from rules.properties.options import Options
from rules.units import Duration, Flag


class AcquisitionOptions(Options):
    """For Acquisition Hosts."""

    settle: Duration = 10.0
    """A fresh file is ready once it is unchanged across two looks this far apart. 0 takes it at once."""

    requeue_on_update: Flag = Field(default=True, alias="requeueonupdate")
    """Fetch a file again when it changes."""
