"""Host Properties for object stores."""

from rules.properties.methods import MethodOptions


class S3Options(MethodOptions):
    """For `s3:` Hosts."""


class GcsOptions(MethodOptions):
    """For `gs:` Hosts."""


class AzureOptions(MethodOptions):
    """For `az:` Hosts."""
