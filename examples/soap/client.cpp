// Needs: apt-get install g++ gsoap libgsoap-dev
//   wsdl2h -o nexus.h WSDL_URL
//   soapcpp2 -1 -j -C -x -I/usr/share/gsoap/import nexus.h
//   g++ -I. -o client client.cpp soapC.cpp soapNexusNotifySoap11Proxy.cpp -lgsoap++
//   ./client
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "NexusNotifySoap11.nsmap"
#include "soapNexusNotifySoap11Proxy.h"

int main() {
  NexusNotifySoap11Proxy nexus(SOAP_C_UTFSTRING);
  auto check = [&](int status) {
    if (status != SOAP_OK) {
      nexus.soap_stream_fault(std::cerr);
      std::exit(1);
    }
  };

  ns1__subscribe subscribe;
  ns1__subscribeResponse subscription;
  subscribe.pattern = {"greeting/python"};
  check(nexus.subscribe(&subscribe, subscription));

  std::string text = "grüße from gsoap";
  ns1__Publication greeting;
  greeting.event = "greeting/gsoap";
  greeting.text = &text;
  ns1__deliverNotification deliver;
  ns1__deliverNotificationResponse delivered;
  deliver.notification = {&greeting};
  check(nexus.deliverNotification(&deliver, delivered));

  int most = 1;
  ns1__getNotifications poll;
  poll.subscriptionId = subscription.subscriptionId;
  poll.cursor = subscription.cursor;
  poll.max_ = &most;  // wsdl2h renames `max`
  for (int received = 0; received < 2;) {
    ns1__getNotificationsResponse page;
    check(nexus.getNotifications(&poll, page));
    for (auto gap : page.gap) std::cout << "missed: " << gap->reason << "\n";
    for (auto one : page.notification) {
      std::cout << one->event << " " << (one->text ? *one->text : one->json ? *one->json : "") << "\n";
      received++;
    }
    poll.cursor = page.cursor;
  }

  ns1__unsubscribe unsubscribe;
  ns1__unsubscribeResponse unsubscribed;
  unsubscribe.subscriptionId = subscription.subscriptionId;
  check(nexus.unsubscribe(&unsubscribe, unsubscribed));

  ns1__renew renew;
  ns1__renewResponse renewed;
  renew.subscriptionId = subscription.subscriptionId;
  if (nexus.renew(&renew, renewed) != SOAP_OK) {
    const char *code = std::strrchr(*soap_faultcode(nexus.soap), '.');
    std::cout << (code ? code + 1 : "no answer") << "\n";
  }
  nexus.destroy();
}
