"""python client.py WSDL_URL    Needs: pip install zeep"""

import sys

import zeep

nexus = zeep.Client(sys.argv[1]).service
subscription = nexus.subscribe(pattern=["greeting/python"])
nexus.deliverNotification([{"event": "greeting/zeep", "text": "grüße from zeep"}])

cursor, received = subscription.cursor, 0
while received < 2:
    page = nexus.getNotifications(subscription.subscriptionId, cursor, max=1)
    for gap in page.gap:
        print("missed:", gap.reason)
    for notification in page.notification:
        print(notification.event, notification.text or notification.json)
        received += 1
    cursor = page.cursor

nexus.unsubscribe(subscription.subscriptionId)
try:
    nexus.renew(subscription.subscriptionId)
except zeep.exceptions.Fault as fault:
    print(fault.code.split(".")[-1])
