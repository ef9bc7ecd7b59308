"""The base of every group of Properties."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """The keys that share a prefix. A field's alias is the key's OpenECPDS spelling."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)
