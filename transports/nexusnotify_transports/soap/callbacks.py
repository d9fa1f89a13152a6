"""Posting to a URL that a subscriber chose, without letting it steer the node anywhere else."""

import asyncio
import base64
import io
import ipaddress
import socket
from collections.abc import Mapping, Sequence
from urllib.parse import unquote_to_bytes

import aiohttp
from yarl import URL

from nexusnotify.limits import KIB, quoted
from nexusnotify_transports.soap.faults import Fault

MAX_URL_CHARACTERS = 2048
ATTEMPT_S = 10.0
_CONNECT_S = 3.0
_MAX_ANSWER_BYTES = 64 * KIB

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Callback:
    """`allowed` holds addresses, networks and host names."""

    def __init__(self, url: str, allowed: Sequence[str]) -> None:
        given = _checked_url(url)
        self._url = given.with_user(None)
        self._host = self._url.raw_host or ""
        self._headers = {"Host": self._url.raw_authority}
        if given.raw_user or given.raw_password:  # aiohttp would take only Latin-1
            pair = unquote_to_bytes(f"{given.raw_user or ''}:{given.raw_password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        if not allowed:
            raise Fault(
                "CallbackForbidden",
                "this node makes no callbacks; poll with getNotifications, or have its operator "
                "set callback_hosts",
            )
        self._networks = []
        self._is_named = False
        for entry in allowed:
            try:
                self._networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                self._is_named |= entry.lower().rstrip(".") == self._host.rstrip(".")
        self._session: aiohttp.ClientSession | None = None

    async def addresses(self) -> list[Address]:
        """Those that the host has now and that are allowed, or `Fault` if there are none."""
        try:
            found = [ipaddress.ip_address(self._host)]
        except ValueError:
            found = await _resolve(self._host)
        found = [getattr(address, "ipv4_mapped", None) or address for address in found]
        if allowed := [address for address in found if self._allows(address)]:
            return allowed
        # One answer for both causes, so that callers learn nothing of the names that we can see.
        raise Fault(
            "CallbackForbidden",
            f"host {quoted(self._host)} has no address that this node may call; check the name, "
            "or have the operator add it to callback_hosts",
        )

    async def post(self, body: bytes, headers: Mapping[str, str]) -> str | None:
        """Try once. Return what went wrong, if anything, which never quotes the answer."""
        try:
            async with asyncio.timeout(ATTEMPT_S):
                for address in await self.addresses():
                    try:
                        status = await self._post_to(address, body, headers)
                    except aiohttp.ClientSSLError:
                        return "TLS failed; the node must trust the callback's certificate"
                    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                        continue
                    return None if 200 <= status < 300 else f"it answered with HTTP {status}"
        except Fault as fault:
            return str(fault)
        except TimeoutError:
            return f"it did not answer within {ATTEMPT_S:g} s"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return f"the exchange broke off ({type(error).__name__})"
        return "it accepts no connection"

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _allows(self, address: Address) -> bool:
        if any(address in network for network in self._networks):
            return True
        # Whoever controls a listed name must not turn it on this machine or a metadata service.
        if address.is_loopback:
            return self._is_named and self._host == "localhost"
        special = address.is_link_local or address.is_unspecified or address.is_multicast
        return self._is_named and not special

    async def _post_to(self, address: Address, body: bytes, headers: Mapping[str, str]) -> int:
        self._session = self._session or aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S),
        )
        # By address, since a second look-up of the name might give another than was checked.
        async with self._session.post(
            self._url.with_host(str(address)),
            data=io.BytesIO(body),  # aiohttp warns of large plain bytes
            headers={**headers, **self._headers},
            server_hostname=self._host if self._url.scheme == "https" else None,
            allow_redirects=False,
        ) as response:
            await response.content.read(_MAX_ANSWER_BYTES)  # so that the connection can be reused
            return response.status


async def _resolve(host: str) -> list[Address]:
    try:
        async with asyncio.timeout(ATTEMPT_S):
            found = await asyncio.get_running_loop().getaddrinfo(
                host, None, type=socket.SOCK_STREAM
            )
    except (OSError, ValueError):
        return []
    return [ipaddress.ip_address(entry[4][0]) for entry in found]


def _checked_url(text: str) -> URL:
    try:
        url = URL(text.strip())
        usable = url.scheme in ("http", "https") and url.raw_host and url.port
    except ValueError:
        usable = False
    if not usable or len(text) > MAX_URL_CHARACTERS:
        raise Fault(
            "InvalidURL",
            f"callbackUrl is {quoted(text)}; give an http or https URL of up to "
            f"{MAX_URL_CHARACTERS:,} characters",
        )
    return url
