"""The block that holds a password, a private key or a token."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr

_NONE = SecretStr("")  # for None, the Prefect UI would hide each field behind a tab


class Login(Block):
    """A password, private key or token for a Tradewind Host. The user name is in the Host's URL."""

    _block_type_name = "Tradewind Login"
    _block_type_slug = "tradewind-login"

    password: SecretStr = Field(
        default=_NONE, description="The account's password, or the passphrase of the private key."
    )
    private_key: SecretStr = Field(
        default=_NONE, description="The whole text of an SSH private key file, in OpenSSH or PEM form."
    )
    token: SecretStr = Field(default=_NONE, description="A bearer token, for HTTP and WebDAV.")
