// Needs: apt-get install default-jdk-headless jaxws
//   wsimport -extension -p nexus WSDL_URL
//   export CLASSPATH=.$(printf ':/usr/share/java/%s.jar' jaxws-rt jaxws-api jaxb-api jaxb-runtime jws-api)
//   javac -encoding UTF-8 -d . Client.java && java Client
import java.util.List;
import javax.xml.ws.Holder;
import javax.xml.ws.soap.SOAPFaultException;
import nexus.*;

public class Client {
  public static void main(String[] arguments) {
    NexusNotify nexus = new NexusNotifyService().getNexusNotifySoap12();
    var id = new Holder<String>();
    var cursor = new Holder<String>();
    nexus.subscribe(
        List.of("greeting/python"), null, null, null, null,
        null, null, null, null, null, null, null, // no area, condition or units
        id, cursor, new Holder<>());

    var greeting = new Publication();
    greeting.setEvent("greeting/java");
    greeting.setText("grüße from java");
    nexus.deliverNotification(
        List.of(greeting), null, true, new Holder<>(), new Holder<>(), new Holder<>());

    for (int received = 0; received < 2; ) {
      var gaps = new Holder<List<Gap>>();
      var notifications = new Holder<List<Notification>>();
      nexus.getNotifications(id.value, cursor, 1, null, gaps, notifications); // moves the cursor
      for (Gap gap : gaps.value) System.out.println("missed: " + gap.getReason());
      for (Notification one : notifications.value) {
        String data = one.getText() != null ? one.getText() : one.getJson();
        System.out.println(one.getEvent() + " " + data);
        received++;
      }
    }

    nexus.unsubscribe(id.value);
    try {
      nexus.renew(id.value, null, new Holder<>(), new Holder<>());
    } catch (SOAPFaultException fault) {
      System.out.println(fault.getFault().getFaultSubcodes().next().getLocalPart());
    }
  }
}
