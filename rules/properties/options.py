"""The base of every group of Properties."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict, PrivateAttr


class Options(BaseModel):
    """The keys that share a prefix. A field's alias is the key's OpenECPDS spelling."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    ignored: ClassVar[dict[str, str]] = {}
    """OpenECPDS keys that have no meaning here (several to an entry, with spaces between), and why not."""

    _notices: tuple[str, ...] = PrivateAttr(default=())

    @property
    def notices(self) -> tuple[str, ...]:
        """What was written and has no effect, a line for each. `apply` shows these."""
        return self._notices
