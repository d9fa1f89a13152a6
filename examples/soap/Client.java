// Needs: apt-get install default-jdk-headless jaxws
//   wsimport -extension -p nexus WSDL_URL
//   export CLASSPATH=.$(printf ':/usr/share/java/%s.jar' jaxws-rt jaxws-api jaxb-api jaxb-runtime jws-api)
//   javac -encoding UTF-8 -d . Client.java && java Client
import javax.xml.ws.soap.SOAPFaultException;
import nexus.*;

public class Client {
  public static void main(String[] arguments) {
    NexusNotify nexus = new NexusNotifyService().getNexusNotifySoap12();
    var subscribe = new Subscribe();
    subscribe.getPattern().add("greeting/python");
    SubscribeResponse subscription = nexus.subscribe(subscribe);

    var greeting = new Publication();
    greeting.setEvent("greeting/java");
    greeting.setText("grüße from java");
    var deliver = new DeliverNotification();
    deliver.getNotification().add(greeting);
    nexus.deliverNotification(deliver);

    var poll = new GetNotifications();
    poll.setSubscriptionId(subscription.getSubscriptionId());
    poll.setCursor(subscription.getCursor());
    poll.setMax(1);
    for (int received = 0; received < 2; ) {
      GetNotificationsResponse page = nexus.getNotifications(poll);
      for (Gap gap : page.getGap()) System.out.println("missed: " + gap.getReason());
      for (Notification one : page.getNotification()) {
        String data = one.getText() != null ? one.getText() : one.getJson();
        System.out.println(one.getEvent() + " " + data);
        received++;
      }
      poll.setCursor(page.getCursor());
    }

    var unsubscribe = new Unsubscribe();
    unsubscribe.setSubscriptionId(subscription.getSubscriptionId());
    nexus.unsubscribe(unsubscribe);

    var renew = new Renew();
    renew.setSubscriptionId(subscription.getSubscriptionId());
    try {
      nexus.renew(renew);
    } catch (SOAPFaultException fault) {
      System.out.println(fault.getFault().getFaultSubcodes().next().getLocalPart());
    }
  }
}
