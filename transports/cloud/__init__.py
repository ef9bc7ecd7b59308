"""The object stores: S3, Google Cloud Storage and Azure Blob Storage.

Each is a handful of requests over libcurl. The clouds' own libraries are loaded only to get a login from them.
"""

from transports.cloud.azure import AzureTransport
from transports.cloud.gcs import GcsTransport
from transports.cloud.s3 import S3Transport

__all__ = ["AzureTransport", "GcsTransport", "S3Transport"]
