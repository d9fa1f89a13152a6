"""Has the nodes that a source was at earlier drop its values too, when it unadvertises."""

from collections import deque
from collections.abc import Sequence

from nexusnotify.node.cluster.peers import Peers
from nexusnotify.node.sources.journal import LocalJournal
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.transport.channel import Channel
from nexusnotify.wire import messages as m

_MAX_OWED = 1000


class DroppedValues:
    def __init__(self, journal: LocalJournal, peers: Peers) -> None:
        self._journal, self._peers = journal, peers
        self._owed: deque[tuple[int, m.Dropped]] = deque(maxlen=_MAX_OWED)
        journal.on_values_dropped = self._tell

    def linked(self, journal: int, channel: Channel) -> None:
        """It is said on every new link, since saying it twice does no harm."""
        for one, news in self._owed:
            if one == journal:
                channel.send(news)

    def heard(self, news: m.Dropped) -> None:
        journal, source = self._journal, m.SourceInfo(news.source, "", 0, 0)
        if not journal.is_stand_in:
            journal.recorder.drop(journal.next_position(), source, news.events, news.last)

    def _tell(self, source: LocalSource, events: Sequence[str]) -> None:
        for journal, _, _ in source.info.trail:
            for part in m.chunks(source.shared(events)):
                news = m.Dropped(source.info.id, part, source.log.head)
                self._owed.append((journal, news))
                for session in self._peers.sessions:
                    if m.journal_id(session.peer.id) == journal:
                        session.channel.send(news)
