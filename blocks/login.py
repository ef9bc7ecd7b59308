"""The block that holds a password or a private key."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr


class Login(Block):
    """A password or private key for a Tradewind Host. The user name is in the Host's URL."""

    _block_type_name = "Tradewind Login"
    _block_type_slug = "tradewind-login"

    password: SecretStr | None = Field(
        default=None, description="The account's password, or the passphrase of the private key."
    )
    private_key: SecretStr | None = Field(
        default=None, description="The whole text of an SSH private key file, in OpenSSH or PEM form."
    )
