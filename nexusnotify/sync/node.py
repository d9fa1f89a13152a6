"""An embedded node for blocking programs."""

from typing import Any, Self

from nexusnotify.node import node
from nexusnotify.sync import runner
from nexusnotify.sync.signatures import arguments_of


class NotificationNode:
    """As `nexusnotify.NotificationNode`. Use `with`, or `start` and `close`."""

    @arguments_of(node.NotificationNode.__init__)
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._node = node.NotificationNode(*arguments, **options)
        self._local_url = self._node._local_url

    @property
    def id(self) -> str:
        return self._node.id

    @property
    def urls(self) -> list[str]:
        return self._node.urls

    def status(self) -> dict[str, Any]:
        return runner.call(self._node.status)

    def start(self) -> None:
        runner.run(self._node.start())

    def close(self) -> None:
        runner.run(self._node.close())

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._node)
