"""The limits in docs/soap.md."""

import io
from functools import partial

from nexusnotify.errors import Refused
from nexusnotify.limits import MIB
from nexusnotify.security.authority import new_secret
from tests.limits.limit import Limit
from tests.soap.calls import LISTEN, Faulted, caller, envelope, xml
from tests.web.calls import token

_SECRET = new_secret()
_SETTINGS = {"listen": LISTEN, "callback_hosts": ["127.0.0.1"]}
_Limit = partial(Limit, node=_SETTINGS)


def _calls(operation, make, count_of=lambda _: 1, token=None):
    async def attempt(_, node, size):
        body = envelope(operation, make(size)).encode()
        async with caller(node, token=token) as call:
            try:
                for _ in range(count_of(size)):
                    await call.send(io.BytesIO(body))
            except Faulted as fault:
                raise Refused(str(fault)) from None

    return attempt


def _delivering(make):
    return _calls("deliverNotification", make)


def _text(size):
    return xml(notification={"event": "e", "text": "x" * size})


def _commented(count):
    return _text(1) + "<!---->" * (count - 20)


def _callback(size):
    return xml(pattern="e", callbackUrl="http://127.0.0.1:1/".ljust(size, "x"))


def _lasting(_):
    return xml(pattern="e", lease=3600)


LIMITS = {
    "request": _Limit(_delivering(lambda n: _text(n // 9 - 200) * 9), 8 * MIB, 100 * MIB, "8 MiB"),
    "tags": _Limit(_delivering(_commented), 200_000, 1_000_000, "200,000"),
    "notifications": _Limit(_delivering(lambda n: _text(1) * n), 1000, 30_000, "1,000"),
    "callback URL": _Limit(_calls("subscribe", _callback), 2048, 4 * MIB, "2,048"),
    "subscriptions": _Limit(_calls("subscribe", _lasting, int), 1000, 10**6, "1,000", fills=True),
    "a token's subscriptions": Limit(
        _calls("subscribe", _lasting, int, token(_SECRET)),
        *(250, 10**6, "250"),
        fills=True,
        node={**_SETTINGS, "secret": _SECRET},
    ),
}
