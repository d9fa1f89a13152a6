// node client.js WSDL_URL    Needs: npm install soap
const soap = require("soap");

async function main() {
  const nexus = await soap.createClientAsync(process.argv[2]);
  let [{ subscriptionId, cursor }] = await nexus.subscribeAsync({ pattern: ["greeting/python"] });
  await nexus.deliverNotificationAsync({
    notification: [{ event: "greeting/node", text: "grüße from node" }],
  });

  for (let received = 0; received < 2; ) {
    const [page] = await nexus.getNotificationsAsync({ subscriptionId, cursor, max: 1 });
    for (const gap of page.gap ?? []) console.log("missed:", gap.reason);
    for (const notification of page.notification ?? []) {
      console.log(notification.event, notification.text ?? notification.json);
      received++;
    }
    cursor = page.cursor;
  }

  await nexus.unsubscribeAsync({ subscriptionId });
  await nexus.renewAsync({ subscriptionId }).catch((error) => {
    console.log(error.root.Envelope.Body.Fault.faultcode.split(".").pop());
  });
}

main();
