"""A benchmark's own daemon with several tenants."""

import json
import os
import tempfile

import weft
from weft import v1


def daemon_with(*tenants: str, devices: str | None = None) -> weft.Connection:
    config = {"admins": {"users": [os.getuid()]}, "tenants": {name: {} for name in tenants}}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(config, file)
        file.flush()
        return weft.local(devices, flags=["--config", file.name])


def connect_as(admin: weft.Connection, tenant: str) -> weft.Connection:
    token = admin._transport.call("CreateToken", v1.CreateTokenRequest(tenant=tenant))
    return weft.connect(admin.address, token=token.secret)
