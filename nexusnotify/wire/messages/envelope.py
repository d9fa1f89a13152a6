"""The messages that a link takes, by themselves or as questions."""

from nexusnotify.wire.messages.common import (
    Count,
    Message,
)
from nexusnotify.wire.messages.feed import (
    Absent,
    Ack,
    Announce,
    Clock,
    DialBack,
    Dropped,
    Fetch,
    Finished,
    Matched,
    Opened,
    Overlay,
    Press,
    Rejoin,
    Retired,
    Route,
    Want,
)
from nexusnotify.wire.messages.inspection import (
    Exchange,
    FindAdvertisers,
    GetStatus,
    ListEvents,
    ListFences,
    Survey,
)
from nexusnotify.wire.messages.link import Answer, Bye, ClusterTime, Failure, Neighbours, Ping
from nexusnotify.wire.messages.receiver import (
    Forget,
    Hurry,
    Joined,
    Missed,
    Passed,
    Report,
    Slow,
    Status,
    Subscribe,
    Terms,
    Unsubscribe,
)
from nexusnotify.wire.messages.relay import Dismissed, Follow, Unfollow
from nexusnotify.wire.messages.source import (
    Advertise,
    Attach,
    End,
    Evicted,
    Flush,
    Latest,
    Local,
    Overran,
    Probe,
    Progress,
    Skip,
    Unadvertise,
)


class Question(Message, tag=3):
    id: Count
    body: (
        Advertise
        | Unadvertise
        | Flush
        | End
        | Probe
        | Latest
        | Subscribe
        | Unsubscribe
        | Want
        | Fetch
        | Follow
        | Announce
        | Overlay
        | DialBack
        | GetStatus
        | FindAdvertisers
        | ListEvents
        | Survey
        | ListFences
        | Exchange
    )


AnyMessage = (
    (Ping | Bye | Question | Answer | Failure | Neighbours | ClusterTime)
    | (Attach | Progress | Advertise | Unadvertise | Evicted | Skip | Local | Overran)
    | (Report | Unsubscribe | Forget | Status | Missed | Terms | Slow | Hurry)
    | (Joined | Passed)
    | (Opened | Matched | Finished | Retired | Dropped | Ack | Absent | Clock)
    | (Route | Rejoin | Press | Unfollow | Dismissed)
)
